"""Which files make a scan, and how each format becomes axial slices."""
