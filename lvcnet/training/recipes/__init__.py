"""Recipe base classes, and the recipes that follow the papers."""
