"""Data sets, pairs and folds."""
