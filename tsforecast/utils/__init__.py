"""File writes, format versions, threads and devices."""
