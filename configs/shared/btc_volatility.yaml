# The data of every *_btc.yaml: the mean log volatility over the next 1 to 10 days.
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
  - trend_strength_2
  - trend_strength_7
  - trend_strength_25
  - drawdown_22
  - drawdown_90
  - move_over_range_7
lookback: 30
horizon: 10
aggregate: mean
batch_size: 64
