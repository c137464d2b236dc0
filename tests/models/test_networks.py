"""Tests specific to the transformer, the LSTM and DLinear."""

import math

import numpy as np
import pandas as pd
import pytest
import torch

import tsforecast
from tests.helpers import (
    RETAIL_ROLES,
    make_first_fold,
    make_model_config,
    make_quick_config,
    make_retail_panel,
)
from tsforecast import models
from tsforecast.nn.attention import MultiHeadAttention
from tsforecast.nn.transformer import compute_sinusoids
from tsforecast.training.callbacks.cuda_graphs import Buffers

pytestmark = pytest.mark.usefixtures("disable_figures")

NETWORKS = ["TFT", "Transformer", "LSTM", "DLinear", "Diffusion"]


@pytest.fixture(scope="module")
def data():
    return make_first_fold(make_retail_panel(), **RETAIL_ROLES)


def make_randomized_model(name, data, **init_args):
    model = getattr(models, name)(linear_path=False, **init_args)
    model.fit(data.history)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return model.eval()


def test_attention_is_three_products_and_a_softmax():
    layer, queries, past = MultiHeadAttention(12, 3), torch.randn(2, 4, 12), torch.randn(2, 7, 12)
    parts = (x.chunk(3, -1) for x in (layer.query(queries), layer.key(past), layer.value(past)))
    heads = [(q @ k.mT / math.sqrt(4)).softmax(-1) @ v for q, k, v in zip(*parts, strict=True)]
    torch.testing.assert_close(
        layer(queries, layer.project_memory(past)), layer.output(torch.cat(heads, -1))
    )


def test_positions_are_the_papers_sinusoids():
    expected = [f(7 / 10_000 ** (2 * i / 8)) for i in range(4) for f in (math.sin, math.cos)]
    np.testing.assert_allclose(compute_sinusoids(torch.tensor(7), 8), expected, rtol=1e-5)


@pytest.mark.parametrize("positions", [False, True])
def test_the_transformer_depends_on_row_order_only_with_positions(data, positions):
    model, inputs = (
        make_randomized_model("Transformer", data, positions=positions),
        data.train[:4].inputs(),
    )
    # With positions, swapping two old rows changes the output; without, reversal does not.
    order = [1, 0, *range(2, 12)] if positions else list(range(12))[::-1]
    shuffled = inputs._replace(past=inputs.past._replace(lookup=inputs.past.lookup[:, order]))
    assert torch.allclose(model(inputs), model(shuffled), atol=1e-6) != positions


@pytest.mark.parametrize("name", NETWORKS)
def test_every_input_affects_the_forecast(data, name):
    model = make_randomized_model(name, data)
    before, _ = model.forecast_residuals(data.train[:1].inputs())
    for group in ("static", "past", "future"):
        for kind, values in getattr(data.train[:1].inputs(), group).values._asdict().items():
            for column in range(values.shape[1]):
                inputs = data.train[:1].inputs()
                changed = getattr(getattr(inputs, group).values, kind)
                changed[:, column] = changed[:, column] % 2 + 1
                assert not torch.equal(model.forecast_residuals(inputs)[0], before), (
                    group,
                    kind,
                    column,
                )


def test_the_lstms_shared_pass_equals_one_pass_per_origin_from_the_runs_start(data):
    model, indices = (
        make_randomized_model("LSTM", data, dropout=0.0),
        np.array([30, 31, 32, 5, 6, 90]),
    )
    inputs = data.train[indices].inputs()
    shared = model.train()(inputs)
    for index, first in enumerate([0, 0, 0, 3, 3, 5]):
        rows = torch.arange(inputs.past.lookup[first, 0], inputs.past.lookup[index, -1] + 1)
        longer = inputs._replace(past=inputs.past._replace(lookup=rows.expand(6, -1)))
        torch.testing.assert_close(shared[index], model.eval()(longer)[index])


def test_dlinear_maps_a_moving_average_and_its_remainder():
    data = make_first_fold(
        make_retail_panel(count=1), target="sales", observed=["visits"], lookback=12
    )
    model, inputs = make_randomized_model("DLinear", data, kernel_size=5), data.train[:1].inputs()
    window = inputs.past.windows().reals[0]
    padded = pd.DataFrame(np.pad(window.numpy(), [(2, 2), (0, 0)], mode="edge"))
    trend = torch.tensor(padded.rolling(5).mean().dropna().to_numpy(), dtype=torch.float32)
    expected = trend.flatten() @ model.from_trend.view(24, -1)
    expected += (window - trend).flatten() @ model.from_remainder.view(24, -1)
    expected = (expected + model.from_origin.bias).view(2, 4) + model.from_known.bias
    torch.testing.assert_close(model(inputs)[0], expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_it_trains_in_bfloat16(name):
    config = make_quick_config(
        make_model_config(name), trainer={"max_steps": 3, "precision": "bf16-mixed"}
    )
    scores = tsforecast.fit(config, data=make_retail_panel(count=1)).scores
    assert scores["rmse"].max() < 1.5


@pytest.mark.parametrize("name", NETWORKS[:-1])  # diffusion draws other noise for padding windows
def test_cuda_graph_padding_changes_no_gradient(name, data):
    model = make_randomized_model(
        name, data, **{} if name == "DLinear" else {"dropout": 0.0}
    ).train()

    def build_arguments(indices):
        batch = data.transfer_batch_to_device(data.train[np.array(indices)], torch.device("cpu"), 0)
        return batch.inputs, model.compute_residuals(batch), model.compute_batch_weights(batch)

    def compute_gradients(arguments):
        return torch.autograd.grad(model.loss(*arguments), [*model.parameters()], allow_unused=True)

    large, small = (
        build_arguments([*range(8), *range(60, 200, 9)]),
        build_arguments([40, 41, 42, 150]),
    )
    buffers = Buffers(small)
    assert not buffers.fill(large)
    buffers = Buffers(large, buffers)
    for arguments in (large, small):
        assert buffers.fill(arguments)
        torch.testing.assert_close(
            compute_gradients(buffers.arguments), compute_gradients(arguments)
        )
