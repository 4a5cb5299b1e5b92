"""From files to a manifest, people, folds and tensors."""
