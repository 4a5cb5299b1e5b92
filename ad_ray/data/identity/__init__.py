"""Whose slice is this? People, duplicates and augmented copies, from the pixels."""
