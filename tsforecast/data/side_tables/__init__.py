"""As-of joins of other tables."""
