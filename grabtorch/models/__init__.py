"""Heads: from feature vectors to embeddings and scores."""
