"""Feature encoding: the fitted map from parsed columns to a network's input tensor."""
