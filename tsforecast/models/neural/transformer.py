"""The encoder-decoder transformer of Vaswani et al. (2017), with all steps in one pass."""

from typing import Any, override

from torch import Tensor

from tsforecast.data.preprocessing.preprocessor import InputSchema
from tsforecast.data.windows.panel_windows import Inputs
from tsforecast.models.neural.network import validate_sizes
from tsforecast.models.neural.quantile_network import QuantileNetwork
from tsforecast.models.neural.tokens import WindowTransformer


class Transformer(QuantileNetwork):
    """Transformer.

    Args:
        d_model: The width of every layer.
        n_heads: Attention heads. They must divide d_model.
        encoder_layers: Layers over the past.
        decoder_layers: Layers over the horizon, each of which attends to the past.
        dropout: The fraction of units dropped in each residual branch.
        positions: Add sinusoidal positions. Without them the network ignores row order.
    """

    def __init__(
        self,
        d_model: int = 32,
        n_heads: int = 4,
        encoder_layers: int = 1,
        decoder_layers: int = 1,
        dropout: float = 0.1,
        positions: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        validate_sizes(
            self,
            d_model,
            n_heads,
            dropout,
            encoder_layers=encoder_layers,
            decoder_layers=decoder_layers,
        )
        self.sizes = d_model, n_heads, (encoder_layers, decoder_layers), dropout, positions

    @override
    def build(self, layout: InputSchema) -> None:
        super().build(layout)
        self.transformer = WindowTransformer(layout, *self.sizes)
        self.head = self.output_layer(self.sizes[0])

    @override
    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.transformer.decode(*self.transformer.context(inputs)))
