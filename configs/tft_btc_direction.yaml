# Will Bitcoin be up or down in 1, 5 and 10 days? Judged against always calling the commoner way.
# For Ether, add --data.path data/eth_usd_daily.csv.
model:
  class_path: tsforecast.models.TFT
  init_args: {d_model: 64, n_heads: 4, dropout: 0.1, learning_rate: 5.0e-4}
baselines:
  - tsforecast.models.Majority
  - tsforecast.models.Ridge
seeds: [0, 1, 7, 42]
data: shared/technical_features.yaml  # relative to this file
walk_forward: {folds: 4, gap: 10}
evaluation: {loss: direction, steps: [1, 5, 10]}
trainer: {max_epochs: 100, gradient_clip_val: 1.0}
