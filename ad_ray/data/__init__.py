"""From files to a manifest, subjects, folds and tensors."""
