# Bitcoin's volatility over the next 1 to 10 days: does a TFT beat HAR and a linear model?
# For another asset, add --data.path with any daily OHLCV file.
model:
  class_path: tsforecast.models.TFT
  init_args:
    d_model: 32
    n_heads: 4
    dropout: 0.1
baselines:
  - tsforecast.models.LastValue
  - tsforecast.models.Mean
  - tsforecast.models.HAR
  - tsforecast.models.Ridge
seeds: [0, 1, 7, 42]
data:
  path: data/btc_usd_daily.csv
  target: log_volatility
  known: [day_of_week, seasonal_profile]
  observed:
    - target_trend_2
    - target_trend_7
    - target_trend_25
    - target_trend_125
    - scaled_return_1
    - scaled_return_5
    - distance_to_high
    - distance_to_low
    - relative_volume
  lookback: 60
  horizon: 10
  aggregate: mean
  batch_size: 64
walk_forward:
  folds: 4
  gap: 10
trainer:
  max_epochs: 30
  gradient_clip_val: 1.0
