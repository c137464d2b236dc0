"""Sliding windows and their batches."""
