"""What grabtorch is compared with. Each `build_*` function returns the call to time."""
