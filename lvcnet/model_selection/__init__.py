"""Train, validation and test splits; group and duplicate detection; leakage checks."""
