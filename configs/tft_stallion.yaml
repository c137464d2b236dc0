# Six months of beer sales for 350 pairs of agency and product, from one origin.
# Add --data.path with stallion.parquet, the Kaggle data that pytorch-forecasting's tutorial uses.
model:
  class_path: tsforecast.models.TFT
  init_args: {d_model: 32, n_heads: 4, dropout: 0.1}
baselines:
  - tsforecast.models.LastValue
  - tsforecast.models.SeasonalNaive
  - tsforecast.models.Ridge
  - tsforecast.models.LightGBM
data:
  series: [agency, sku]
  target: volume
  static: [agency, sku, avg_population_2017, avg_yearly_household_income_2017]
  known: [month, discount_in_percent]
  observed: [avg_max_temp]
  lookback: 12
  horizon: 6
  batch_size: 128
walk_forward: {folds: 1, test_start: 2017-06-01}
evaluation: {loss: absolute}
trainer: {max_epochs: 20}
