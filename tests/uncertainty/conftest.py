"""Estimator settings for the tests of this package."""

FAST_SETTINGS = {"teacher": "none", "steps": 100, "max_epochs": 3, "random_state": 0}
