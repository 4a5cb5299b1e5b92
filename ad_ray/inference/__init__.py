"""The model bundle, and answers from it."""
