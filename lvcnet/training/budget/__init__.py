"""Fitting within `max_bytes`: the size search, pruning and quantization-aware training."""
