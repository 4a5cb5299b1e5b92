"""The networks and heads that a recipe can name, one a file.

To add one, put a file in this folder that holds a function under one of the decorators of
`ad_ray.models.registry`. A network maps (batch, 1, height, width) images in 0–1 to
(batch, classes) logits. A `FeatureMap` layer marks the map from which its evidence is drawn.

Every file here is imported when any network is built, so import slow libraries inside functions.
"""
