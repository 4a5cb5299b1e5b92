"""One file a command: each runs the pipeline's stages in order."""
