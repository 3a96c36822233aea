"""Protocols, statistics, reports and plots."""
