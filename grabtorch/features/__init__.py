"""GRAB codes and histograms, as functions and modules."""
