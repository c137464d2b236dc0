import numpy as np
import pytest
import torch

from tests.helpers import RETAIL_ROLES, make_first_fold, make_retail_panel
from tests.models.plain_tft import run_reference_tft
from tsforecast.models import TFT, Ridge


def make_randomized_tft(data):
    """Randomize all weights, since the output layer starts at zero."""
    model = TFT(d_model=8, n_heads=2)
    model.fit(data.history)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return model.eval()


@pytest.fixture(scope="module")
def data():
    return make_first_fold(make_retail_panel(), **RETAIL_ROLES)


@pytest.fixture
def model(data):
    return make_randomized_tft(data)


@pytest.fixture
def inputs(data):
    return data.train[np.array([100, 0, 1, 2, 150, 5])].inputs()  # overlapping, and three series


def replace_reals(inputs, group, transform):
    rows = getattr(inputs, group)
    values = rows.values._replace(reals=transform(rows.values.reals.clone()))
    return inputs._replace(**{group: rows._replace(values=values)})


def test_outputs_and_gradients_equal_the_reference_implementation(model, inputs):
    model.double()
    for group in ("static", "past", "future"):
        inputs = replace_reals(inputs, group, torch.Tensor.double)
    windows = [group.windows() for group in inputs[:3]]
    expected = torch.stack(
        [
            run_reference_tft(model, *((reals[i], codes[i]) for reals, codes in windows))
            for i in range(6)
        ]
    )
    actual = model(inputs)
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(x.square().sum(), model.parameters()) for x in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)
    assert all(gradient.abs().sum() > 0 for gradient in gradients[0])


def test_each_group_has_selection_weights_that_sum_to_one(model, inputs):
    output = model.explain(inputs)
    for weights, count in zip(output[2:], (2, 5, 2), strict=True):
        assert weights.shape[1] == count
        assert (weights > 0).all()
        torch.testing.assert_close(weights.sum(1), torch.ones(len(weights)))


@pytest.mark.parametrize(
    ("context", "destination"), list(enumerate(["selection", "hidden", "cell", "enrichment"]))
)
def test_each_static_context_affects_only_its_destination(model, inputs, context, destination):
    recorded = {}

    def record_state(module, args):
        recorded["hidden"], recorded["cell"] = args[1]

    model.encoder.register_forward_pre_hook(record_state)
    model.enrichment.register_forward_pre_hook(lambda _, args: recorded.update(enrichment=args[1]))

    def record_contexts():
        recorded["selection"] = model.explain(inputs).past_weights
        return dict(recorded)

    before = record_contexts()
    with torch.no_grad():
        model.static_contexts.norm_bias[context] += 1
    assert [name for name, x in record_contexts().items() if not torch.equal(x, before[name])] == [
        destination
    ]


def test_attention_is_causal_and_its_heads_share_one_value_projection(model, inputs):
    attention = model.explain(inputs).attention
    visible = torch.arange(15) <= 12 + torch.arange(3)[:, None]
    assert torch.equal(attention > 0, visible.expand(6, -1, -1))
    torch.testing.assert_close(attention.sum(-1), torch.ones(6, 3))
    assert model.attention.value.out_features == 8 // 2


def test_a_known_input_affects_no_earlier_step(model, data):
    inputs = data.train[:1].inputs()
    changed = replace_reals(inputs, "future", lambda reals: reals + torch.tensor([[0], [0], [5]]))
    is_changed = (model(inputs) != model(changed)).any(-1)
    assert is_changed.tolist() == [[False, False, True]]


def test_quantiles_of_random_weights_do_not_cross_and_the_mean_is_not_the_median(model, data):
    forecast = model.forecast(data.test)
    assert (np.diff(forecast.quantiles) >= 0).all()
    assert not np.allclose(forecast.mean, forecast.quantiles[..., 1])


def test_it_runs_with_the_target_alone():
    data = make_first_fold(make_retail_panel(count=1), target="sales")
    assert np.ptp(make_randomized_tft(data).forecast(data.test).mean[:, 0]) > 0


def test_it_starts_as_the_ridge_baseline_or_without_the_path_as_a_constant(data):
    ridge, with_path, without = Ridge(), TFT(), TFT(linear_path=False)
    for model in (ridge, with_path, without):
        model.fit(data.history)
    for network_values, ridge_values in zip(
        with_path.forecast(data.test), ridge.forecast(data.test), strict=True
    ):
        np.testing.assert_allclose(network_values, ridge_values, atol=1e-5)
    assert np.ptp(without.forecast(data.test).mean, axis=0).max() == 0
