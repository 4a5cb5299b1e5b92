"""The stages of `evaluate`: external validation of a finished model on another cohort."""
