# Tomorrow's realized volatility of the S&P 500: a transformer against HAR and an LSTM.
# Add --data.path with a file that has the columns `date, rv` (daily realized variance).
model:
  class_path: tsforecast.models.Transformer
baselines:
  - tsforecast.models.LastValue
  - tsforecast.models.HAR
  - tsforecast.models.Ridge
  - tsforecast.models.LSTM
seeds: [0, 1, 7, 42]
data:
  target: log_realized_volatility
  calendar: none  # the published protocol counts rows, whichever sessions they skip
  lookback: 22
  horizon: 1
walk_forward: {folds: 1, gap: 0, test_start: 2011-02-17}
