"""The commands. Ray and torch are imported late, so that --help is quick."""
