# Returns summed over the coming days, from 18 scale-free features: the daily return and these 17.
path: data/btc_usd_daily.csv
target: log_return
observed:
  - log_return_5
  - log_return_10
  - log_return_20
  - return_deviation_5
  - return_deviation_10
  - return_deviation_20
  - relative_volume
  - close_to_average_5
  - close_to_average_20
  - close_to_average_50
  - rsi_14
  - macd
  - macd_histogram
  - bollinger_20
  - true_range
  - atr_14
  - obv_20
lookback: 60
horizon: 10
aggregate: sum
batch_size: 64
