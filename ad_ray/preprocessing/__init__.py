"""From a decoded scan to a network's input, and the cache of those inputs."""
