"""The command-line interface. No other lvcnet package imports Hydra."""
