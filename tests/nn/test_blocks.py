import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_pinball_loss

from tsforecast.nn import ridge
from tsforecast.nn.dropout import Dropout
from tsforecast.nn.gating import GatedSkip
from tsforecast.nn.quantiles import compute_ordered_quantiles, compute_pinball_loss


@given(st.integers(0, 999), st.integers(2, 9), st.floats(1e-3, 1e6))
def test_quantiles_never_cross(seed, count, size):
    torch.manual_seed(seed)
    start = torch.randn(count).sort().values
    assert (compute_ordered_quantiles(size * torch.randn(200, count), start).diff() >= 0).all()
    torch.testing.assert_close(compute_ordered_quantiles(torch.zeros(count), start), start)


def test_pinball_matches_scikit_learn():
    quantiles, labels, levels = torch.randn(50, 3), torch.randn(50), [0.1, 0.5, 0.9]
    losses = [mean_pinball_loss(labels, quantiles[:, i], alpha=a) for i, a in enumerate(levels)]
    assert compute_pinball_loss(quantiles, labels, torch.tensor(levels)).mean() == pytest.approx(
        np.mean(losses)
    )


def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed():
    layer, ones = Dropout(0.1), torch.ones(250_001, 4)[:, :3]
    torch.manual_seed(1)
    dropped = layer(ones)
    np.testing.assert_allclose((dropped == 0).float().mean(0), 0.1, atol=0.003)
    assert dropped.mean() == pytest.approx(1, abs=0.002)
    assert not torch.equal(layer(ones), dropped)
    torch.manual_seed(1)
    assert torch.equal(layer(ones), dropped)
    assert torch.equal(layer.eval()(ones), ones)


def test_a_zero_gate_passes_only_the_skip_connection():
    layer, skip = GatedSkip(4, 4, 0.0), torch.randn(3, 4)
    torch.nn.init.constant_(layer.gate.bias, -1e4)
    torch.testing.assert_close(layer(torch.randn(3, 4), skip), layer.norm(skip))


def make_regression(examples=400):
    shared = torch.cat([torch.ones(examples, 1), torch.randn(examples, 33)], 1).double()
    ahead = torch.randn(examples, 2, 1).double()
    return shared, ahead, 3 + shared[:, 1:2] + 2 * ahead[..., 0] + torch.randn(examples, 2)


def test_ridge_with_fixed_penalties_matches_scikit_learn_despite_absent_labels(monkeypatch):
    monkeypatch.setattr(ridge, "_choose_exponents", lambda *_: (-2, -2, -2))
    shared, ahead, labels = make_regression()
    labels[::7, 1] = torch.nan
    shared_coefficients, ahead_coefficients = ridge.fit_grouped_ridge(
        shared, ahead, labels, [3, 30], [100] * 3
    )
    rows = ~labels[:, 1].isnan()
    x = torch.cat([shared[:, 1:], ahead[:, 1]], 1)[rows]
    reference = Ridge(alpha=0.1 * len(x)).fit(x.numpy(), labels[rows, 1].numpy())
    expected = [reference.intercept_, *reference.coef_]
    np.testing.assert_allclose(
        torch.cat([shared_coefficients[1], ahead_coefficients[1]]), expected, atol=1e-8
    )


def test_ridge_changes_wrong_default_penalties_given_clear_evidence():
    shared_coefficients, ahead_coefficients = ridge.fit_grouped_ridge(
        *make_regression(2000), [3, 30], [1e4, 1e4, 1e4]
    )
    assert shared_coefficients[:, 4:].abs().max() < 0.03
    np.testing.assert_allclose(shared_coefficients[:, 1], 1, atol=0.1)
    np.testing.assert_allclose(ahead_coefficients, 2, atol=0.1)


def test_ridge_keeps_its_default_penalties_on_noise():
    shared, ahead, labels = make_regression()
    labels = torch.randn_like(labels)
    shared_coefficients, _ = ridge.fit_grouped_ridge(
        shared, ahead, labels, [3, 30], [400, 4000, 400]
    )
    x = torch.cat([shared[:, 1:4], shared[:, 4:] / 10**0.5, ahead[:, 0]], 1)
    reference = Ridge(alpha=400).fit(x.numpy(), labels[:, 0].numpy())
    np.testing.assert_allclose(shared_coefficients[0, 1:4], reference.coef_[:3], atol=1e-8)
