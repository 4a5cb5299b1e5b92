"""One TOML file a recipe, and their schema."""
