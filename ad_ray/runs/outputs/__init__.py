"""From trained folds to the tables, the bundle and the report."""
