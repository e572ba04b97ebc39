"""Explanations of a fitted model, in the columns and units of the input table."""
