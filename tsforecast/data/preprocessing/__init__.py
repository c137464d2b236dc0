"""Scalers and category encoders."""
