"""What a certificate says of its loss and of its premises."""

import numpy as np
import pytest

from jaxcl import InputError, Ledger, certify, read_ledger, write_ledger
from jaxcl.bounds import Provenance
from jaxcl.report.certificates import Gate, gate_finding


def test_the_share_of_clipped_losses_is_that_of_the_window(tmp_path):
    ledger = Ledger([10, 30], [0.9, 0.5], provenance=Provenance(loss="hinge"))
    assert "clipped" not in str(certify(ledger))
    ledger.add(20, 0.5, clipped=5)
    ledger.add(60, 0.5, clipped=0)
    write_ledger(ledger, tmp_path / "ledger.csv")
    for each in (ledger, read_ledger(tmp_path / "ledger.csv")):
        np.testing.assert_array_equal(each.column("clipped"), [np.nan, np.nan, 5, 0])
        assert [certify(each, last=n).clipped_share for n in (1, 2, 3)] == [0, 5 / 80, None]
    for last, share in {1: "0%", 2: "6.25%", 3: "an unknown share"}.items():
        certificate = certify(ledger, last=last, loss_range=2)
        for text in (certificate.as_dict()["statement"], gate_finding(certificate, Gate(0.5)).text):
            assert f"hinge, clipped to [0, 1], which changed {share} of" in text


@pytest.mark.parametrize(("loss", "times"), [("0-1", 0), ("hinge", 1), ("error, clipped at 1", 1)])
def test_the_engines_losses_are_clipped_even_if_nobody_counted(loss, times):
    ledger = Ledger(10, [0.5], provenance=Provenance("holdout", True, loss))
    assert str(certify(ledger)).count("clipped") == times
    ledger.add(10, 0.5)
    assert str(certify(ledger)).count("clipped") == times


@pytest.mark.parametrize("count", [-1, 11, np.inf])
def test_an_impossible_count_is_refused(count):
    with pytest.raises(InputError, match="column clipped"):
        Ledger(10, [0.5], clipped=[count])


def test_a_users_column_named_clipped_is_ignored(tmp_path):
    (tmp_path / "ledger.csv").write_text("samples,empirical_risk,kl,clipped\n10,0.1,0,99\n")
    assert certify(read_ledger(tmp_path / "ledger.csv")).clipped_at is None


@pytest.mark.parametrize(
    ("known", "summary"),
    [
        ({}, "premises 2 to 4 checked by the run, given i.i.d. data; premises 1 and 5 declared"),
        ({"sampling": "subset"}, "premises 1 to 4 checked by the run; premise 5 declared"),
        (
            {"sampling": "iid", "origin": "update"},
            "premises 2 to 4 checked by jaxcl, given i.i.d. data; premises 1 and 5 declared",
        ),
        (
            {"sampling": "subset", "origin": "sample"},
            "premises 1 to 3 checked by jaxcl; premises 4 and 5 declared",
        ),
    ],
)
def test_the_summary_claims_only_what_was_checked(known, summary, tmp_path):
    ledger = Ledger(10, [0.5], provenance=Provenance("holdout", True, "0-1", **known))
    write_ledger(ledger, tmp_path / "ledger.csv")
    assert certify(read_ledger(tmp_path / "ledger.csv")).premise_summary == summary
    ledger.add(10, 0.5)
    assert {premise.status for premise in certify(ledger).premises} == {"declared"}


def test_a_reserve_claims_no_summed_kl():
    premises = certify(Ledger(10, [0.5], provenance=Provenance("reserve", True, "0-1"))).premises
    assert "there is no KL" in premises[2].detail
