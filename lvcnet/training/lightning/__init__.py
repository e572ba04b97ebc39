"""LightningModules, callbacks and trainers."""
