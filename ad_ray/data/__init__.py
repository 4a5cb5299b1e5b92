"""From files to scans, subjects and folds."""
