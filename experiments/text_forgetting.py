"""A language model learns abstracts, and then a bank's queries: what does each method forget?

    python -m experiments.text_forgetting --abstracts ARXIV --queries BANKING77

All that it prints holds together with probability 95%. No option was tuned.
"""

import argparse

import numpy as np
import pandas as pd

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.bounds import paired_difference

WEIGHTS, METHODS = "distilgpt2", ("sgd", "replay", "olora")
DOCUMENTS, SIZES = 1400, {"bound_pool": 1200, "train": 480, "test": 8, "max_tokens": 32}
FOR_RUNS, FOR_EACH_PAIR = 0.04, 0.005


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--abstracts", required=True, help="a CSV file with a column abstract")
    parser.add_argument("--queries", required=True, help="one with a column text")
    given = parser.parse_args()

    texts = pd.read_csv(given.abstracts)["abstract"], pd.read_csv(given.queries)["text"]
    drawn = [each.sample(DOCUMENTS, random_state=0) for each in texts]
    table = pd.DataFrame({"text": np.hstack(drawn), "kind": np.repeat([1, 2], DOCUMENTS)})
    stream = streams.documents(table, WEIGHTS, by="kind", **SIZES)
    model, on_abstracts = models.language_model(WEIGHTS, lora=8), {}
    for name in METHODS:
        learner = getattr(learners, name)(model, batch_size=8)
        run = jaxcl.run(stream, learner, delta=FOR_RUNS, configurations=len(METHODS), gain=False)
        forgot, on_abstracts[name] = run.certified_forgetting, run.final_scores[0].losses
        if not forgot.certified:
            raise SystemExit(str(forgot))
        final = "{:.2f} on abstracts and {:.2f} on queries".format(*run.final_ledger.empirical_risk)
        print("{0}: forgot {2}, from {1} to {3}; {4}".format(name, *forgot.rounded(), final))
        if name != METHODS[0]:
            pair = on_abstracts[METHODS[0]], on_abstracts[name]
            less = paired_difference(*pair, delta=FOR_EACH_PAIR, loss_range=run.settings.loss_range)
            print(
                "  on abstracts it saves {1:.3f} bits, from {0:.3f} to {2:.3f}".format(*less),
                flush=True,
            )


if __name__ == "__main__":
    main()
