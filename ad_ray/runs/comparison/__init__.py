"""The stages of `compare`: read finished runs, pair their rows, and score the differences."""
