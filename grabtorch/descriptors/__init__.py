"""Descriptors: from an aligned image to a feature vector."""
