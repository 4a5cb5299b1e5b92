"""What a paper needs from a run. All of it is made from metrics.json, audit.json and recipes."""
