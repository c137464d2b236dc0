"""Feature importance and attention."""
