"""Labeled datasets: loading from files, frames and built-in sources, and encoding as tensors."""
