# Volatility with sentiment, the VIX and option chains, each joined as it was known at the origin.
# Supply the three side files, or delete the entries and inputs that you lack.
model:
  class_path: tsforecast.models.TFT
data:
  path: data/btc_usd_daily.csv
  side:
    - path: data/fear_greed.csv  # date, fng
      columns: [fng]
      delay: 0  # out before its day ends
    - path: data/vix-daily.csv  # DATE, OPEN, HIGH, LOW, CLOSE
      columns: {vix: CLOSE}
      delay: 0
      max_age: 5  # days; Friday's close serves the weekend
    - path: data/option_quotes.csv  # quote_time, expiration, strike, option_type, bid, ask, volume
      options: true
      columns: [atm_iv, skew, term_slope, put_call_ratio]
      delay: 15min
      cutoff: 23h  # a daily row sees that day's quotes up to this time
  target: log_volatility
  known: [day_of_week]
  observed: [fng, vix, atm_iv, skew, term_slope, put_call_ratio, implied_over_historical]
  aggregate: mean
walk_forward: {folds: 4, gap: 10}
trainer: {max_epochs: 30}
