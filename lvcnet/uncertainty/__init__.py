"""Calibration, decision rules, abstention and drift detection."""
