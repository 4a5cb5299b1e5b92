"""Errors that the user can act on."""

from collections.abc import Iterable

from pydantic import ValidationError


class UserError(Exception):
    """Names the cause and the way out. Shown without a traceback."""


class StorageError(UserError):
    """Files cannot be reached or written, so no other part of the job would fare better."""


class LostWorkerError(UserError):
    """A failure that new workers may not have."""


class MixedPlanesError(UserError):
    def __str__(self) -> str:
        return (
            f"The pictures are cut in different planes: {self.args[0]}. A person's slices are "
            "averaged as one stack, so give one plane: its own folder, or a --labels table with "
            "the path of each of its files."
        )


class BadImageError(UserError):
    """A file that cannot be used as a scan."""


class UnsupportedFormatError(BadImageError):
    """A file in a format that we do not read."""


class ForeignImageError(BadImageError):
    """A readable image that is unlike those the model was trained on."""


class TooLargeError(BadImageError):
    """A file or request past a stated limit."""


def name_some(names: Iterable[object], limit: int = 3, separator: str = ", ") -> str:
    """The first few names, and a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return separator.join(texts[:limit]) + rest


def describe_invalid(error: ValidationError) -> str:
    """Pydantic's findings, on one line."""
    problems = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key '{key}'")
        else:
            problems.append(f"{key}: {problem['msg']}" if key else problem["msg"])
    return name_some(problems, separator="; ")


def describe_os_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or error}."
