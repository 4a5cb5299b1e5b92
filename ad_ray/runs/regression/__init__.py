"""The stages of a run that differ under `--target`."""
