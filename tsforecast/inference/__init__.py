"""Forecasts and scenario paths from a stored model."""
