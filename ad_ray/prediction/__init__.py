"""The stages of `predict`: from paths to scans, to answers, to a table."""
