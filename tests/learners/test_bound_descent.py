"""The certificate as an objective, and the Gaussian head that descends it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.bounds import Gaussian, Settings, Totals, anytime, gaussian_kl
from jaxcl.bounds.settings import BOUNDS
from jaxcl.learners.augmentation import drop_inputs, shift_images
from jaxcl.learners.buffers import Recent
from jaxcl.learners.gaussian_head import HeadBasis, head_logits, learn_basis, probit_risk
from jaxcl.types import Batch, Spec, TaskInfo

KEY = jax.random.key(0)
# One weight, which is right on an example when it lies above that example's threshold.
THRESHOLDS = np.linspace(-1, 1, 50, dtype=np.float32)
PRIOR = Gaussian(np.float32(0), np.float32(1))
EARLIER = Totals(0.1, 20.0, 500.0, 10.0)


def risk(posterior, cdf=stats.norm.cdf):
    return cdf((THRESHOLDS - posterior.mean) / posterior.scale).mean()


def certificate(posterior, settings, totals, cdf=stats.norm.cdf):
    after = totals.add(len(THRESHOLDS), risk(posterior, cdf), gaussian_kl(posterior, PRIOR))
    return settings.function(*after, **settings.parameters(settings.delta))


@pytest.mark.slow
def test_the_gradient_through_a_certificate_matches_finite_differences():
    def at(mean, scale, **options):
        return certificate(Gaussian(mean, scale), Settings(), EARLIER, **options)

    gradient = jax.grad(at, (0, 1))(0.5, 0.7, cdf=jax.scipy.stats.norm.cdf)
    step = 1e-3
    by_mean = (at(0.5 + step, 0.7) - at(0.5 - step, 0.7)) / (2 * step)
    by_scale = (at(0.5, 0.7 + step) - at(0.5, 0.7 - step)) / (2 * step)
    np.testing.assert_allclose(gradient, (by_mean, by_scale), rtol=5e-3)


@pytest.mark.parametrize("bound", BOUNDS)
def test_descent_reaches_the_minimum_of_any_bound(bound):
    settings = Settings(bound=bound, variance_proxy=0.25 if bound == "subgaussian" else None)
    totals = Totals(0.0, 0.0, 0.0, 0.0) if bound == "single_kl" else EARLIER
    found = learners.minimise_certificate(
        KEY,
        lambda _, posterior: risk(posterior, jax.scipy.stats.norm.cdf),
        PRIOR,
        len(THRESHOLDS),
        totals,
        settings,
        steps=400,
    )

    def at(point):
        return certificate(Gaussian(point[0], np.exp(point[1])), settings, totals)

    best = optimize.minimize(at, [0.1, 0.1], method="Nelder-Mead", options={"xatol": 1e-3})
    np.testing.assert_allclose([found.mean, np.log(found.scale)], best.x, atol=0.02)


@pytest.mark.parametrize("active", [[1, 1], [1, 0, 1, 0]])
def test_the_probit_risk_of_two_classes_is_the_mean_error_of_draws(active):
    random, columns = np.random.default_rng(0), len(active) - 1
    origin, mean = random.normal(size=(2, 4, columns))
    basis = HeadBasis(origin, random.normal(size=(4, 4)))
    posterior = Gaussian(mean, random.uniform(0.2, 2, (4, columns)))
    info = TaskInfo(0, 0, jnp.array(active, bool))
    x, y = random.normal(size=(6, 4)), random.choice(np.flatnonzero(active), 6)
    z = mean + posterior.scale * random.normal(size=(40_000, 4, columns))
    errors = head_logits(x @ basis.head(z), info).argmax(-1) != y[None]
    batch = Batch(x, y, np.arange(6) < 5)
    assert float(probit_risk(basis, posterior, info, batch)) == pytest.approx(
        float(errors[:, :5].mean()), abs=0.01
    )


def test_the_learned_prior_has_the_mean_and_covariance_of_earlier_heads():
    random = np.random.default_rng(0)
    heads = 1 + random.normal(size=(4, 2)) @ random.normal(size=(60, 2, 1))
    counts, moments = (np.arange(60) < 50).astype(float), np.diag([1.0, 2, 3, 4])
    origin, axes = learn_basis(heads, counts, moments, 1e-4)
    np.testing.assert_allclose(origin, heads[:50].mean(0), atol=1e-3)
    np.testing.assert_allclose(axes @ axes.T, np.cov(heads[:50, :, 0].T, ddof=0), atol=1e-3)
    seen_by_z = axes.T @ moments @ axes
    np.testing.assert_allclose(seen_by_z, np.diag(np.diag(seen_by_z)), atol=0.02)


def test_shifts_move_whole_images_every_way_and_dropout_keeps_the_mean():
    dot = np.zeros((200, 5, 5, 3), np.uint8)
    dot[:, 2, 2] = 255
    moved = np.asarray(shift_images(KEY, dot, 1))
    assert (moved.sum((1, 2)) == 255).all()
    assert moved[..., 0].any(0).sum() == moved[:, 1:4, 1:4, 0].any(0).sum() == 9
    dropped = drop_inputs(KEY, jnp.ones((101, 99)), 0.25)
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert dropped.mean() == pytest.approx(1, abs=0.03)


def test_the_buffer_keeps_the_latest_real_examples_with_their_tasks():
    buffer = Recent.empty(4, Spec((1,), classes=2))
    for number, (values, mask) in enumerate([([1, 2, 3], [1, 1, 1]), ([4, 9, 5], [1, 0, 1])]):
        y = np.array(values)
        info = TaskInfo(number, number, np.ones(2, bool))
        buffer = jax.jit(Recent.add)(buffer, info, Batch(y[:, None], y, np.array(mask, bool)))
        assert (
            set(buffer.y[buffer.random_slots(KEY, 50)].tolist())
            == [{1, 2, 3}, {2, 3, 4, 5}][number]
        )
    np.testing.assert_array_equal(buffer.x[:, 0], buffer.y)
    np.testing.assert_array_equal(buffer.info.head, buffer.y > 3)


@pytest.mark.slow
def test_the_past_makes_later_tasks_cheaper_and_the_certificate_useful(digits):
    learner = learners.bayes_head(
        models.mlp([64, 32]),
        head_width=16,
        anneal=True,
        weight_decay=0.5,
        buffer_size=1500,
        replay_examples=5000,
        learning_rate=0.01,
    )
    run = jaxcl.run(streams.split(digits, 12, protocol="self"), learner)
    rows = run.metrics
    alone = anytime(rows["empirical_risk"], rows["kl"], rows["samples"])
    assert np.median(alone[-5:]) < 0.8 * np.median(alone[:3])
    assert run.test_risk < run.certificate.value < 0.45
    assert run.certificate.certified
    assert run.average_loss < run.test_risk


@pytest.mark.slow
def test_one_aligned_linear_model_serves_every_permutation(digits):
    learner = learners.align(models.linear(), learning_rate=0.05, epochs=2)
    assert jaxcl.run(streams.permuted(digits, 6), learner).average_loss < 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_dropout": 20}, "write 20% as 0.2"),
        ({"head_width": 0}, "head_width"),
        ({"prior_tasks": 0}, "prior_tasks"),
        ({"bound": "eq3", "lam": 1.0}, "eq3 has no lam"),
        ({"shift": 1}, "shift needs images"),
    ],
)
def test_bad_options_are_refused(options, cause):
    rows = jaxcl.data.from_arrays(np.arange(60.0).reshape(30, 2), np.arange(30) % 2)
    with pytest.raises(InputError, match=cause):
        jaxcl.run(streams.split(rows, 1), learners.bayes_head(models.linear(), **options))
