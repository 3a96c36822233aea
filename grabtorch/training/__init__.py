"""Fitting descriptors and heads by gradient descent."""
