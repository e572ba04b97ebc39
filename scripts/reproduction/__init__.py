"""The Hydra jobs, result tables and plots of `scripts/reproduce.py`."""
