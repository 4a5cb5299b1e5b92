"""From a scan to a network's inputs: prepare a volume, take a view, apply steps; the cache."""
