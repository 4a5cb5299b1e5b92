"""The jobs behind the commands: each runs the stages below it in order."""
