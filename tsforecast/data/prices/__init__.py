"""OHLCV bars: their columns, faults, splits and resampling."""
