"""Import libraries into the caller's process, without the variables that they set on import."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# By OpenCV and by torch. Only these, since the caller's other threads may be setting their own.
_SET_ON_IMPORT = ("LD_LIBRARY_PATH", "TORCHINDUCTOR_CACHE_DIR")


@contextmanager
def keeping_environment() -> Iterator[None]:
    """Undo, after the block, the environment variables that our libraries set on import."""
    before = {name: os.environ.get(name) for name in _SET_ON_IMPORT}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
