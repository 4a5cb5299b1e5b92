"""Whose slice is this? Subjects, duplicates and augmented copies, from the pixels."""
