import json

import pytest

from jaxcl import bounds, samples_needed


@pytest.fixture
def certify(jaxcl_command, tmp_path):
    rows = "".join(f"{day},36,0.05,1\n" for day in range(1, 366))
    (tmp_path / "year.csv").write_text(f"task,samples,empirical_risk,kl\n{rows}")
    return lambda *words: jaxcl_command("certify", tmp_path / "year.csv", *words)


def test_a_bare_ledger_is_certified_and_labelled(certify):
    status, out, _ = certify()
    assert status == 0
    assert "12.0%" in out
    assert "premises declared, not checked" in out
    result = json.loads(certify("--json").out)
    assert result["certificate"] == pytest.approx(0.1192, abs=5e-5)
    assert [result[name] for name in ("kl", "samples", "tasks", "delta", "bound")] == [
        365,
        13140,
        365,
        0.05,
        "anytime",
    ]


@pytest.mark.parametrize(("limit", "status"), [("0.12", 0), ("12%", 0), ("0.119", 1), ("12", 2)])
def test_the_gate(certify, limit, status):
    assert certify("--max-risk", limit).status == status


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--bound eq1 --lam 2 --loss-range 2", lambda *x: bounds.eq1(*x, lam=2, loss_range=2)),
        (
            "--bound eq2 --lam 900 --delta2 1e-300",
            lambda *x: bounds.eq2(*x, lam=900, delta2=1e-300),
        ),
        ("--configurations 5 --delta 10%", lambda *x: bounds.anytime(*x, delta=0.02)),
        ("--last 30", lambda *_: bounds.anytime(0.05, 30, 1080, delta=0.05 / (336 * 337))),
    ],
)
def test_options_reach_the_bound(certify, words, expected):
    result = json.loads(certify(*words.split(), "--json").out)
    assert result["certificate"] == pytest.approx(expected(0.05, 365, 13140, 365))


def test_a_missing_ledger_is_named(jaxcl_command):
    status, out, err = jaxcl_command("certify", "missing.csv")
    assert (status, out) == (2, "")
    assert "missing.csv" in err


def test_a_folder_in_place_of_a_ledger_is_named(jaxcl_command, tmp_path):
    assert "is a folder: give one file" in jaxcl_command("certify", tmp_path).err
    for seed in (0, 1):
        (tmp_path / f"ledger-seed{seed}.csv").touch()
    status, _, err = jaxcl_command("certify", tmp_path)
    assert status == 2
    assert f"such as {tmp_path / 'ledger-seed0.csv'}" in err


def test_plan(jaxcl_command):
    out = jaxcl_command("plan", "--slack", "1%", "--risk", "5%", "--tasks", 365, "--json").out
    assert json.loads(out)["samples_per_task"] == samples_needed(0.01, 0.05, 365)
