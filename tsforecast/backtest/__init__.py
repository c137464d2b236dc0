"""The walk-forward loop."""
