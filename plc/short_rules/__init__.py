"""An interpretable piecewise linear model: an oblique decision tree with sparse splits."""
