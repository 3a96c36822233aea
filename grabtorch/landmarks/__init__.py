"""Facial landmark fitting."""
