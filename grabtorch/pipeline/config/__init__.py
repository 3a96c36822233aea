"""Config files: their schema, loading and validation."""
