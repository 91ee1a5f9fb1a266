import json

import numpy as np
import pytest

from jaxcl.cli.job import load_source, make_learner, seeds_and_options
from jaxcl.cli.presets import PRESETS, preset_roles
from jaxcl.data import from_arrays


@pytest.fixture
def flags(run_flags):
    return lambda *words: run_flags("--preset", *words)


@pytest.mark.parametrize("name", [name for name in PRESETS if name not in ("banking77", "arxiv")])
def test_presets_fit_small_data_and_every_flag_is_taken(name, flags, digits_folder):
    chosen = flags(name, "--data", digits_folder, "--seeds", 1, "--features", "none")
    tasks = 5 if name == "class-mnist" else 120
    assert seeds_and_options(chosen)[1].get("tasks", 5) == load_source(chosen).stream.tasks == tasks
    _, described = make_learner(chosen["stream"], chosen)
    assert PRESETS[name].learner.keys() - {"learner"} <= described["learner"].keys()


@pytest.mark.parametrize(
    ("words", "examples", "roles"),
    [
        (["split-mnist-self"], 70_000, {"samples": 500}),
        (["split-mnist-self", "--tasks", 10], 70_000, {"samples": 500}),
        (["split-mnist-self", "--train", 100], 70_000, {"samples": 400, "train": 100}),
        (["split-mnist-self", "--samples", 20], 70_000, {"samples": 20}),
        (["split-mnist-self"], 5000, {"samples": 35}),
        (["split-mnist", "--protocol", "self"], 70_000, {"samples": 500}),
        (["split-mnist"], 70_000, {"train": PRESETS["split-mnist"].train}),
        (["split-cifar10"], 600, {"train": 400, "bound_pool": 100, "test_pool": 100}),
        (["class-mnist"], 70_000, {}),
        (["banking77"], 4200, {"bound_pool": 1400, "test_pool": 300}),
        (
            ["split-cifar10-dinov2"],
            5400,
            {"train": 1000, "bound_pool": list(range(3600, 5400)), "test_pool": 450},
        ),
        (["split-mnist"], 700, {"train": 500}),
    ],
)
def test_sizes_follow_the_flags_and_the_data(flags, words, examples, roles):
    arguments = flags(*words)
    given = {n: arguments[n] for n in ("protocol", "train", "samples") if n in arguments}
    dataset = from_arrays(np.zeros((examples, 1)), np.arange(examples) % 2, allow_repeats=True)
    fixed = {"protocol": arguments["protocol"], "official_test": False}
    assert preset_roles(arguments, dataset, given) == roles | fixed


def test_another_learner_model_or_protocol_leaves_the_presets_options_behind(flags):
    assert flags("split-mnist", "--learner", "bayes_head")["input_dropout"] > 0
    assert "input_dropout" not in flags("split-mnist", "--learner", "ewc")
    assert flags("split-mnist", "--no-anneal")["anneal"] is False
    assert not flags("split-mnist", "--model", "cnn").keys() & {"hidden", "features"}
    assert "planned_risk" not in flags("split-cifar10", "--protocol", "self")
    assert flags("split-mnist-self")["predictor"] == "blocks"
    assert "predictor" not in flags("split-mnist-self", "--protocol", "holdout")


def test_only_a_plain_learner_gets_more_steps_in_blocks(flags):
    own = make_learner("split", flags("split-mnist-self"))[1]["learner"]
    plain = make_learner("split", flags("split-mnist-self", "--learner", "sgd"))[1]["learner"]
    assert (own["min_steps"], own["batch_size"]) == (0, 128)
    assert (plain["min_steps"], plain["batch_size"]) == (60, 32)


def test_only_a_preset_on_the_default_digits_fails_premise_2(flags, run_flags, digits_folder):
    words = "split-mnist", "--features", "none"
    assert "Give --data" in load_source(flags(*words)).stream.failed_premises[2]
    assert not load_source(flags(*words, "--data", digits_folder)).stream.failed_premises
    assert not load_source(run_flags("split")).stream.failed_premises


@pytest.mark.slow
def test_a_preset_certifies_nothing_on_the_digits_that_it_was_tuned_on(jaxcl_command):
    words = "--preset", "class-mnist", "--width", 20, "--features", "none", "--seeds", 1
    (seed,) = json.loads(jaxcl_command("run", *words, "--json").out)["seeds"]
    for statement in seed, seed["final_model"], seed["certified_forgetting"]:
        assert not statement["certified"]
        assert "tuned on pools of MNIST" in " ".join(statement["reasons"])


SMALL_TRUNK = "--tasks", 3, "--hidden", 16, "--replay-examples", 3000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "small"),
    [
        ("split-mnist", SMALL_TRUNK),
        ("split-mnist-self", SMALL_TRUNK),
        ("class-mnist", ("--width", 300)),
    ],
)
def test_a_preset_gives_useful_certificates(jaxcl_command, digits_folder, name, small):
    status, out, _ = jaxcl_command(
        "run", "--preset", name, "--data", digits_folder, *small, "--seeds", 1, "--json"
    )
    (seed,) = json.loads(out)["seeds"]
    assert (status, seed["certified"], seed["kl"]) == (0, True, 0)
    assert seed["test_risk"] < seed["certificate"] < 0.25
    assert seed["final_model"]["certificate"] < 0.25
    # That preset was tuned on the test pool, which scores its final model.
    assert seed["final_model"]["certified"] == (name != "split-mnist-self")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--preset", "split_mnist"], "Did you mean 'split-mnist'"),
        (["classes", "--preset", "split-mnist"], "is for the split stream"),
        (["--features", "pixels"], "choose from edges, resnet18"),
        (["--features", "edges", "--feature-weights", "random"], "is for --features resnet18"),
        (["--shift", 2], "--shift is for the learner bayes_head"),
    ],
)
def test_bad_flags_are_refused(jaxcl_command, words, cause):
    status, _, err = jaxcl_command("run", *words)
    assert status == 2
    assert cause in err
