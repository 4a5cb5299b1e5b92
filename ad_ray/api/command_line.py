"""The command line that would repeat a call, for its report to show."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ad_ray.api.paths import as_given

_FLAGS = {"overrides": "set", "recipes": "recipe"}
_DEFAULTS = {"repeats": 1, "age_adjustment": True}  # Not worth a reader's time.


def format_command(words: Sequence[Any], options: Mapping[str, Any]) -> str:
    """Return `ad-ray`, the command and arguments in `words`, and the options, quoted for a shell.

    Args:
        options: By their names in Python. Those that are None are left out.
    """
    return shlex.join(["ad-ray", *(str(as_given(word)) for word in words), *_as_words(options)])


def _as_words(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        flag = _FLAGS.get(key, key.replace("_", "-"))
        if (key, value) in _DEFAULTS.items():
            continue
        if isinstance(value, bool):
            has_negative = key in ("gpu", "age_adjustment")
            yield from [f"--{flag}"] if value else [f"--no-{flag}"] * has_negative
        elif value is not None and key not in ("address", "cache"):  # These change no result.
            for one in value if isinstance(value, list | tuple) else [value]:
                yield from (f"--{flag}", str(as_given(one)))
