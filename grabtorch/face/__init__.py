"""Geometry that is specific to faces: landmarks, alignment, pose and the head model."""
