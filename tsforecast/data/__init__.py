"""From a file to windows: reading, features, folds, scaling and batching."""
