"""The stages of `sweep`: its space, its search, a trial's score, the trials and the results."""
