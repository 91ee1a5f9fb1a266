import pytest

from jaxcl import Ledger, certify
from jaxcl.bounds import Provenance
from jaxcl.report.folders import describe_folder
from jaxcl.report.text import to_text
from jaxcl.store.folder import Folder, Results


@pytest.mark.parametrize("failed", [{}, {1: "the reserve was trained on"}])
def test_the_final_model_is_worded_from_its_stored_figures(failed):
    own = Ledger(50, [0.1, 0.1], provenance=Provenance("holdout", True, "hinge", scope="current"))
    known = Provenance("reserve", True, "hinge", failed)
    final = certify(Ledger(80, [0.4, 0.2], provenance=known, weighting="task"))
    # A stored sentence may leave out the clipping, or give any loss as a percentage.
    newer = {"statement", "clipped_at", "clipped_share", "lower", "scope", "upper", "unit"}
    stored = {name: value for name, value in final.as_dict().items() if name not in newer}
    folder = Folder("run", {}, [Results(0, own, state={"final_model": stored})])
    said = " ".join(to_text(describe_folder("run", folder)).split())
    assert (f"not certified, since {final.reasons[0]}" if failed else str(final)) in said
