"""Scores, tests and the verdict. All of it reads the forecast table, and no model."""
