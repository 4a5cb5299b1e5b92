"""The stages that only `prepare` has."""
