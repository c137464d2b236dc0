"""Timestamps, their frequency, gaps and continuation."""
