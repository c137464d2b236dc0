"""Run directories, their identity, and what a stored file may import."""
