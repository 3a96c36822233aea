"""Helpers that every package shares: op registration, dtypes, validation, batching and PCA."""
