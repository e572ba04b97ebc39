"""Parsers for numbers, dates, categories and labels. Each column's format is fixed in training."""
