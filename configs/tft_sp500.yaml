# The S&P 500's return over the next 5, 10 and 20 sessions, on the prices that `arch` ships.
model:
  class_path: tsforecast.models.TFT
  init_args: {d_model: 32, n_heads: 4, dropout: 0.1}
baselines:
  - tsforecast.models.Mean
  - tsforecast.models.HAR
  - tsforecast.models.Ridge
seeds: [0, 1]
data:
  path: package://arch/data/sp500/sp500.csv.gz  # 1999 to 2018
  target: log_return
  known: [day_of_week]
  observed: [log_volatility, relative_volume, close_to_average_20, close_to_average_50, rsi_14]
  lookback: 60
  horizon: 20
  aggregate: sum
walk_forward: {folds: 4, gap: 10}
evaluation: {steps: [5, 10, 20]}
trainer: {max_epochs: 30, gradient_clip_val: 1.0}
