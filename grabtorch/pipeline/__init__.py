"""From a config to fitted models, features and decisions."""
