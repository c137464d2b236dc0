"""Inputs derived from prices, the target and the calendar."""
