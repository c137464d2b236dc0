# Bitcoin's volatility over the next 1 to 10 days: does LightGBM beat HAR and a linear model?
# For another asset, add --data.path with any daily OHLCV file.
model:
  class_path: tsforecast.models.LightGBM
  init_args: {learning_rate: 0.05, num_leaves: 15}
baselines:
  - tsforecast.models.LastValue
  - tsforecast.models.Mean
  - tsforecast.models.HAR
  - tsforecast.models.Ridge
data: shared/btc_volatility.yaml  # relative to this file
walk_forward: {folds: 4, gap: 10}
