"""The attention kernels: `base` has what `tiled` and `rows` share."""
