# One TFT for several coins. Put a daily OHLCV file per coin into data/, or set --data.path to a
# folder or a glob; each file's name is its series.
model:
  class_path: tsforecast.models.TFT
  init_args: {d_model: 32, n_heads: 4, dropout: 0.1}
seeds: [0, 1]
data:
  path: data/*_usd_daily.csv
  target: log_volatility
  static: [series]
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
    - trend_strength_2
    - trend_strength_7
    - trend_strength_25
    - drawdown_22
    - drawdown_90
    - move_over_range_7
  lookback: 30
  horizon: 10
  aggregate: mean
walk_forward: {folds: 4, gap: 10}
trainer: {max_epochs: 30}
