"""The geometry kernels as registered ops, with their shape rules and gradients."""
