"""Combine and score a regression's estimates."""
