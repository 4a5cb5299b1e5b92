"""The Ray that a library call's caller has started or joined, for the call's child to join."""

import sys
from contextvars import ContextVar
from typing import Any, NamedTuple


def is_connected() -> bool:
    # Another thread may be halfway through importing it.
    return getattr(sys.modules.get("ray"), "is_initialized", bool)()


class CallersRay(NamedTuple):
    address: str
    options: dict[str, Any]  # For ray.init.

    @classmethod
    def current(cls) -> "CallersRay | None":
        if not is_connected():
            return None
        import ray

        if ray.util.client.ray.is_connected():
            return cls("ray://", {})  # Refused, as such an address is.
        context = ray.get_runtime_context()
        runtime_env = dict(context.runtime_env)
        # Ray has already turned it into a variable in `env_vars`, and refuses to do so twice.
        runtime_env.pop("worker_process_setup_hook", None)
        options = {"namespace": context.namespace, "runtime_env": runtime_env}
        return cls(context.gcs_address, options)


CALLERS_RAY: ContextVar[CallersRay | None] = ContextVar("callers_ray", default=None)
