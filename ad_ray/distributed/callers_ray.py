"""The Ray that a Python caller is connected to, so that the job's child process can join it."""

import sys
from contextvars import ContextVar
from typing import Any, NamedTuple


def is_connected() -> bool:
    """Tell whether this process has called `ray.init`, without importing Ray."""
    # Another thread may be halfway through importing it.
    return getattr(sys.modules.get("ray"), "is_initialized", bool)()


class CallersRay(NamedTuple):
    """What another process needs to join the caller's Ray, with its namespace and runtime_env."""

    address: str
    options: dict[str, Any]  # For ray.init.

    @classmethod
    def current(cls) -> "CallersRay | None":
        """Describe this process's connection, or return None if it has none."""
        if not is_connected():
            return None
        import ray

        from ad_ray.distributed.ray_patches import is_ray_client

        if is_ray_client():
            return cls("ray://", {})  # The child refuses it, as it does any such address.
        context = ray.get_runtime_context()
        runtime_env = dict(context.runtime_env)
        # Ray has already turned it into a variable in `env_vars`, and refuses to do so twice.
        runtime_env.pop("worker_process_setup_hook", None)
        options = {"namespace": context.namespace, "runtime_env": runtime_env}
        return cls(context.gcs_address, options)


# Set in the child process.
CALLERS_RAY: ContextVar[CallersRay | None] = ContextVar("callers_ray", default=None)
