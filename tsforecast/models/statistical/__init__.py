"""Naive, linear and variance models."""
