"""One module per model. Any of them can be the main model or a baseline."""

from tsforecast.models.base import Forecaster, PointForecaster
from tsforecast.models.lightgbm import LightGBM
from tsforecast.models.neural.diffusion import Diffusion
from tsforecast.models.neural.dlinear import DLinear
from tsforecast.models.neural.lstm import LSTM
from tsforecast.models.neural.network import Network
from tsforecast.models.neural.quantile_network import QuantileNetwork
from tsforecast.models.neural.tft import TFT
from tsforecast.models.neural.transformer import Transformer
from tsforecast.models.statistical.asymmetric_har import AsymmetricHAR
from tsforecast.models.statistical.garch import GARCH, GJR
from tsforecast.models.statistical.har import HAR
from tsforecast.models.statistical.harx import HARX
from tsforecast.models.statistical.naive import LastValue, Majority, Mean, SeasonalNaive
from tsforecast.models.statistical.realized_garch import RealizedGARCH
from tsforecast.models.statistical.regime_har import RegimeHAR
from tsforecast.models.statistical.ridge import Ridge
from tsforecast.models.statistical.stochastic_volatility import StochasticVolatility

__all__ = [
    "GARCH",
    "GJR",
    "HAR",
    "HARX",
    "LSTM",
    "TFT",
    "AsymmetricHAR",
    "DLinear",
    "Diffusion",
    "Forecaster",
    "LastValue",
    "LightGBM",
    "Majority",
    "Mean",
    "Network",
    "PointForecaster",
    "QuantileNetwork",
    "RealizedGARCH",
    "RegimeHAR",
    "Ridge",
    "SeasonalNaive",
    "StochasticVolatility",
    "Transformer",
]
