"""The CPU back end. Importing any module in this package loads Numba."""
