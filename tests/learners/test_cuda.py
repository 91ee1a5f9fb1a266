"""Every learner's whole program lowers for CUDA by a GPU's branches, whatever the host has."""

import jax
import numpy as np
import pytest

import jaxcl
from jaxcl import learners, models, streams
from tests.encoders import ON_A_BACKBONE, learner_named

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def images(digits):
    return jaxcl.data.from_arrays(np.kron(digits.x, np.ones((1, 2, 2), np.uint8)), digits.y)


def assert_lowers(stream, learner, **options):
    """For two seeds under `vmap`, as a GPU takes them."""
    program = jaxcl.program(stream, learner, **options)
    plans = jax.tree.map(lambda *leaves: np.stack(leaves), program.plan(0), program.plan(1))
    seeds = jax.vmap(lambda program, plan: program(program.hyper, plan), (None, 0))
    text = jax.jit(seeds).trace(program, plans).lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.convolution" in text or learner.name in ON_A_BACKBONE
    assert "lapack" not in text and "callback" not in text


@pytest.mark.parametrize("name", learners.LEARNERS)
def test_every_learner(images, name):
    stream = streams.split(images, 2, protocol="self")
    assert_lowers(stream, learner_named(name, models.cnn(8)), predictor="drawn")


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        ("online", {"diagnostics": True}),
        ("self", {"predictor": "gibbs"}),
        ("self", {}),
        ("holdout", {}),
    ],
)
def test_every_way_of_scoring(images, protocol, options):
    assert_lowers(
        streams.split(images, 2, protocol=protocol), learners.sgd(models.cnn(8)), **options
    )
