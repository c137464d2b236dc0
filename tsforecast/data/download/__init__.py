"""Price history from Yahoo Finance and exchanges."""
