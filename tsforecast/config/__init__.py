"""The config file as typed values."""
