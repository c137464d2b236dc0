"""Files and in-memory tables as raw columns."""
