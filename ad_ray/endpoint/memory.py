"""Shares a replica's memory for decoded data among its requests."""

import threading
import time
from collections import deque

from ad_ray.endpoint.asgi import busy


class Memory:
    """A budget of bytes, which requests get in the order of their arrival."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: dict[object, int] = {}
        self._waiting: deque[object] = deque()  # In order, or small requests would starve large.
        self._changed = threading.Condition()

    def reserve(self, request: object, size: int, deadline: float) -> None:
        """Wait for `size` bytes, or refuse the request at `deadline`, a time.monotonic().

        A request that needs more than the whole budget waits until it is alone.
        """

        def may_start() -> bool:
            fits = not self._held or sum(self._held.values()) + size <= self._limit
            return fits and self._waiting[0] is request

        with self._changed:
            self._waiting.append(request)
            try:
                if not self._changed.wait_for(may_start, deadline - time.monotonic()):
                    raise busy()
                self._held[request] = size
            finally:
                self._waiting.remove(request)
                self._changed.notify_all()

    def shrink(self, request: object, size: int) -> None:
        """Lower what a request holds to `size` bytes."""
        with self._changed:
            self._held[request] = size
            self._changed.notify_all()

    def release(self, request: object) -> None:
        """Free all that a request holds."""
        with self._changed:
            self._held.pop(request, None)
            self._changed.notify_all()
