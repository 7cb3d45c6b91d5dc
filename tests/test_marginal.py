import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from helpers import close

import tfflows
from tfflows.layers import Marginal


def fitted(column, weights=None):
    flow = tfflows.Flow([Marginal()], event_shape=(1,))
    flow.adapt(np.reshape(column, (-1, 1)), sample_weight=weights)
    return flow


def score(flow, column):
    return -flow.negative_log_prob(np.reshape(column, (-1, 1)), None).numpy()


@pytest.mark.parametrize(
    "truth",
    [
        scipy.stats.norm(3e-9, 1e-9),
        scipy.stats.uniform(1e12, 1e12),
        scipy.stats.expon(),
        scipy.stats.lognorm(3),
        scipy.stats.cauchy(),
        scipy.stats.dgamma(9),
    ],
    ids=lambda truth: truth.dist.name,
)
@pytest.mark.parametrize(("rows", "gap"), [(300, 0.2), (50_000, 0.01)])
def test_held_out_likelihood_is_near_the_truth(truth, rows, gap):
    flow, held_out = fitted(truth.rvs(rows, random_state=0)), truth.rvs(20_000, random_state=1)
    assert -0.002 < np.mean(truth.logpdf(held_out) - score(flow, held_out)) < gap


def test_a_small_normal_sample_gets_a_straight_line():
    x = np.random.default_rng(0).normal(5, 2, 500)
    at = np.linspace(1, 9, 50)
    close(score(fitted(x), at), scipy.stats.norm(x.mean(), x.std()).logpdf(at), 1e-4)


@pytest.mark.parametrize("filled", [0, 0.5])
def test_no_likelihood_is_won_on_the_recording_grid(filled):
    rng = np.random.default_rng(0)
    cells = np.floor(rng.normal(0, 20, 220_000))
    recorded = cells + filled * rng.random(len(cells))
    flow = fitted(recorded[:200_000])
    assert flow.chain.layers[0].resolution.numpy() == pytest.approx(1, abs=0.02)
    jittered = cells[200_000:] + rng.random(20_000)
    assert abs(score(flow, recorded[200_000:]).mean() - score(flow, jittered).mean()) < 0.005


def test_a_training_pass_spreads_values_over_their_grid_step():
    layer = fitted(np.arange(1000) % 10 * 0.5).chain.layers[0]
    z = layer.inverse(np.full((4000, 1), 2.0), seed=tf.range(4000, dtype=tf.int64))[0]
    spread = layer.forward(z)[0].numpy().ravel()
    assert scipy.stats.kstest(spread, scipy.stats.uniform(1.75, 0.5).cdf).pvalue > 0.01


def test_a_repeated_value_has_a_bounded_density():
    rng = np.random.default_rng(0)
    flow = fitted(np.where(rng.random(50_000) < 0.4, 0, rng.exponential(size=50_000)))
    assert 3 < score(flow, [0.0])[0] < np.log(1 / 5e-4)


def test_values_far_past_a_hard_edge_score_low_but_not_absurdly():
    scores = score(fitted(np.random.default_rng(0).random(50_000)), [0.5, 1.01, 2, 100, 1e6])
    assert (np.diff(scores) < 0).all() and np.isfinite(scores).all()
    assert scores[1] < -5 and scores[3] > -200


@pytest.mark.parametrize("column", [[7.0] * 50, [7.0], [0.0, 1.0] * 20, [1e9] * 30])
def test_degenerate_columns_stay_finite_and_invertible(column):
    flow, z = fitted(column), np.linspace(-4, 4, 9)[:, None]
    assert np.isfinite(score(flow, column)).all() and score(flow, column).max() < 1
    close(flow.chain.inverse(flow.chain.forward(z)[0])[0], z, 5e-3)
