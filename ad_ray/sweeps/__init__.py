"""A sweep: its search, a trial's score, and its results."""
