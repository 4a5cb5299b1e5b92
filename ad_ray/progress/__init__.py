"""Messages and progress bars."""
