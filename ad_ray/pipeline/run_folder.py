"""The `--out` folder: one command at a time, and one set of settings."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from platform import python_version
from typing import Any

from ad_ray.errors import UserError, name_some
from ad_ray.pipeline.lock import locked
from ad_ray.storage import Location, require_format, require_lasting, write_json

FORMAT_VERSION = 1
_RECORD = "run.json"
_OUTPUTS = (
    *("manifest.csv", "audit.json", "predictions.csv", "subjects.csv", "metrics.json"),
    *("report.html", "model", "checkpoints", "logs/ray", "phantoms"),
    *("runs", "reproduction.csv", "reproduction.svg", "held-out.safetensors"),
    *("trials", "trials.csv", "winner.toml", "figures", "left-out.csv", "duplicates.csv"),
    "trained-on.csv",
)
_LIBRARIES = ("ad-ray", "ray", "torch", "numpy", "scikit-learn", "timm", "imbalanced-learn")


@dataclass(frozen=True)
class RunFolder:
    path: Location

    @property
    def record(self) -> Location:
        return self.path / _RECORD

    @property
    def settings(self) -> dict[str, Any] | None:
        """What the folder's training was started with; None until some has."""
        record = self.record
        try:
            content = json.loads(record.read_bytes())
        except ValueError as error:
            raise UserError(f"{record} is damaged; choose another --out.") from error
        require_format(record, content, FORMAT_VERSION)
        return content.get("settings")

    def require_same(self, settings: dict[str, Any]) -> None:
        """Compares only the given keys, so that those known early are refused early."""
        stored = self.settings
        if stored and stored.get("command") != settings.get("command", stored.get("command")):
            raise UserError(f"{self.path} holds another command's results; choose another --out.")
        if stored and (changes := list(_changes({k: stored.get(k) for k in settings}, settings))):
            raise UserError(
                f"{self.path} holds a run with other settings: {name_some(changes, 3, '; ')}. "
                "Repeat its settings to resume it, or choose another --out."
            )

    def claim(self, settings: dict[str, Any]) -> None:
        self.require_same(settings)
        if self.settings is None:
            self._write_record(settings)

    def _write_record(self, settings: dict[str, Any] | None) -> None:
        record = {"format_version": FORMAT_VERSION, "settings": settings, "versions": versions()}
        write_json(self.record, record)


def versions() -> dict[str, str]:
    return {"python": python_version(), **{name: version(name) for name in _LIBRARIES}}


def _changes(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() != new.keys():
            yield f"{key} was {', '.join(old)}, now {', '.join(new)}"
        for name in old.keys() & new.keys():
            yield from _changes(old[name], new[name], name)
    elif old != new:
        yield (
            "the images or their labels differ" if key == "data" else f"{key} was {old}, now {new}"
        )


@contextmanager
def open_run_folder(path: Location) -> Iterator[RunFolder]:
    require_lasting("--out", path)
    folder = RunFolder(path.absolute())
    is_new = not folder.record.is_file()
    if is_new and (foreign := [name for name in _OUTPUTS if (path / name).exists()]):
        raise UserError(
            f"--out {path} already holds {name_some(foreign)}, which ad-ray did not write and "
            "would replace. Choose another folder."
        )
    with ExitStack() as lock:
        try:
            lock.enter_context(locked(path))
            if not folder.record.is_file():
                folder._write_record(None)
        except OSError as error:
            raise UserError(f"Cannot write to --out {path}: {error.strerror}.") from error
        yield folder
