"""A reference TFT that follows the paper: one window, position and variable at a time.

It uses the optimized model's weights and none of its code.
"""

import torch
from torch.nn.functional import elu


def normalize_layer(x, weight, bias):
    return (x - x.mean()) / torch.sqrt(x.var(correction=0) + 1e-5) * weight + bias


def apply_gated_skip(layer, x, skip):
    glu = torch.sigmoid(layer.gate(x)) * layer.value(x)
    return normalize_layer(skip + glu, layer.norm.weight, layer.norm.bias)


def apply_grn(layer, x, context=0.0):
    return apply_gated_skip(layer.skip, layer.second(elu(layer.first(x) + context)), x)


def apply_stacked_grn(stack, j, x):
    def apply_linear(layer, x):
        return x @ layer.weight[j] + layer.bias[j, 0]

    hidden = apply_linear(stack.second, elu(apply_linear(stack.first, x)))
    glu = torch.sigmoid(apply_linear(stack.gate, hidden)) * apply_linear(stack.value, hidden)
    return normalize_layer(x + glu, stack.norm_weight[j, 0], stack.norm_bias[j, 0])


def embed_variables(embedding, all_variables, variables, reals, codes):
    """Look each variable's weights up by its name."""
    vectors = []
    for name, value in zip(variables.reals, reals, strict=True):
        slope, intercept = embedding.lines[all_variables.reals.index(name)]
        vectors.append(slope * value + intercept)
    for name, code in zip(variables.categoricals, codes, strict=True):
        vectors.append(embedding.tables[list(all_variables.categoricals).index(name)](code))
    return vectors


def select_variables(network, vectors, context=0.0):
    flat = torch.cat(vectors)
    hidden = network.second(elu(network.first(flat) + context))
    weights = apply_gated_skip(network.skip, hidden, network.shortcut(flat)).softmax(0)
    processed = [apply_stacked_grn(network.per_variable, j, x) for j, x in enumerate(vectors)]
    return sum(weight * x for weight, x in zip(weights, processed, strict=True))


def run_lstm_step(lstm, x, hidden, cell):
    gates = lstm.weight_ih_l0 @ x + lstm.bias_ih_l0 + lstm.weight_hh_l0 @ hidden + lstm.bias_hh_l0
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def apply_attention(layer, sequence):
    """Return the last position's attention output over itself and the earlier positions."""
    sequence = torch.stack(sequence)
    queries = layer.query(sequence[-1]).chunk(layer.heads)
    keys = layer.key(sequence).chunk(layer.heads, dim=1)
    heads = [
        (key @ query / len(query) ** 0.5).softmax(0) @ layer.value(sequence)
        for query, key in zip(queries, keys, strict=True)
    ]
    return layer.output(sum(heads) / len(heads))


def run_reference_tft(model, static, past, future):
    layout = model.layout
    vectors = embed_variables(model.static_embedding, layout.static, layout.static, *static)
    encoded_static = select_variables(model.static_selection, vectors)
    selection, hidden, cell, enrichment = (
        apply_stacked_grn(model.static_contexts, j, encoded_static) for j in range(4)
    )
    temporal = []
    for rows, group, network, context, lstm in (
        (past, layout.past, model.past_selection, model.past_context, model.encoder),
        (future, layout.future, model.future_selection, model.future_context, model.decoder),
    ):
        for row in zip(*rows, strict=True):
            vectors = embed_variables(model.temporal_embedding, layout.past, group, *row)
            selected = select_variables(network, vectors, context(selection))
            hidden, cell = run_lstm_step(lstm, selected, hidden, cell)
            temporal.append(apply_gated_skip(model.lstm_skip, hidden, selected))
    enriched = [
        apply_grn(model.enrichment, x, model.enrichment_context(enrichment)) for x in temporal
    ]
    outputs = []
    for n, x in enumerate(enriched):
        attended = apply_gated_skip(
            model.attention_skip, apply_attention(model.attention, enriched[: n + 1]), x
        )
        fused = apply_gated_skip(
            model.block_skip, apply_grn(model.feed_forward, attended), temporal[n]
        )
        outputs.append(model.head(fused))
    return torch.stack(outputs[layout.lookback :])
