# Tomorrow's variance of the S&P 500, judged by QLIKE: a network against the volatility classics.
# Add --data.path with a file that has the columns `date, return, rv` (daily realized variance).
model:
  class_path: tsforecast.models.LSTM
baselines:
  - tsforecast.models.HAR
  - tsforecast.models.Ridge
  - class_path: tsforecast.models.GARCH
    init_args: {returns: return}
  - class_path: tsforecast.models.RealizedGARCH
    init_args: {returns: return}
  - class_path: tsforecast.models.StochasticVolatility
    init_args: {returns: return}
seeds: [0, 1, 7, 42]
data:
  start: 2000-01-01
  end: 2013-12-31
  target: log_realized_volatility
  observed: [return]
  lookback: 22
  horizon: 1
walk_forward: {folds: 1, gap: 0}  # the first 60% trains and the last 40% tests
evaluation: {loss: qlike}
