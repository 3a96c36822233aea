"""Training of the landmark model."""
