"""Which files make a scan, and a reader for each format. A reader cuts nothing."""
