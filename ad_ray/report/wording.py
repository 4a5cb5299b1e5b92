"""Phrases that the headline, the report and the methods paragraph share."""

from collections.abc import Iterable
from typing import Any


def count_scored(scores: dict[str, Any], people: str = "people") -> str:
    """Say how many were scored. Where a subject has several rows, those are visits."""
    if scores.get("people", scores["count"]) == scores["count"]:
        return f"{scores['count']:,} {people}"
    return f"{scores['count']:,} visits of {scores['people']:,} {people}"


def on_adjustment(metrics: dict[str, Any]) -> str:
    """Say whether the answers were adjusted for age, and if not, why not."""
    adjustment = metrics.get("age_adjustment") or {}
    if adjustment.get("adjusted"):
        return "The model is adjusted for age."
    return adjustment.get("reason") or "The model is not adjusted for age."


def listing(items: Iterable[str]) -> str:
    """Join items as in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
