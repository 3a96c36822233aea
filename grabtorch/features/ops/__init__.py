"""The feature kernels as registered ops, with their shape rules and gradients."""
