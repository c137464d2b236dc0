# Bitcoin's volatility over the next 1 to 10 days: does diffusion beat HAR and a linear model?
# For another asset, add --data.path with any daily OHLCV file.
model:
  class_path: tsforecast.models.Diffusion
  init_args: {d_model: 32, n_heads: 4, samples: 64}
baselines:
  - tsforecast.models.LastValue
  - tsforecast.models.Mean
  - tsforecast.models.HAR
  - tsforecast.models.Ridge
seeds: [0, 1]
data: shared/btc_volatility.yaml  # relative to this file
walk_forward: {folds: 4, gap: 10}
trainer: {max_epochs: 100, gradient_clip_val: 1.0}
