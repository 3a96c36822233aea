"""Batched geometry. Points are (x, y) in pixels, with y down and pixel centres at integers."""
