"""The tables that users bring: labels and folds."""
