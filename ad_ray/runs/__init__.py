"""The stages that the commands share, and the run folder."""
