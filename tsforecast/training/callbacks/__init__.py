"""The runner's Lightning callbacks."""
