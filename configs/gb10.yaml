# An overlay for NVIDIA's GB10 (DGX Spark). Put it after a config, or after a run's own:
#   tsforecast fit --config RUN/config.yaml --config configs/gb10.yaml
# Nothing here changes which run it is, so an unfinished run continues. See docs/gb10.md.
gpu_memory: 0.6  # CPU and GPU share one memory, and the host can freeze when it runs out
checkpoint_seconds: 120
ray_address: null
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: bf16-mixed
