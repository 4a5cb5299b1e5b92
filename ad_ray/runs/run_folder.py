"""The `--out` folder: one command at a time, and one set of settings."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from platform import python_version
from typing import Any

from ad_ray.data.layouts import subject_key
from ad_ray.errors import UserError, name_some
from ad_ray.recipes.loading import overridden_keys
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.lock import locked
from ad_ray.storage import Location, require_format, require_lasting, write_json

FORMAT_VERSION = 3
AGE_SETTING = "age_adjustment"  # A hash of the ages that a run is adjusted for, or None.
_RECORD = "run.json"
# What `audit` writes, and any command before it has tied the folder to its settings.
_EARLY_OUTPUTS = (
    *("manifest.csv", "audit.json", "left-out.csv", "duplicates.csv", "trained-on.csv"),
    *("report.html", "logs/ray", "phantoms", "runs", "quality.csv", "quality.html", "previews"),
)
_RESULTS = (
    *("predictions.csv", "subjects.csv", "metrics.json", "held-out.safetensors", "figures"),
    *("model", "roster.safetensors", "checkpoints", "reproduction.csv", "reproduction.svg"),
    *("trials", "trials.csv", "winner.toml", "publication"),
    *("repeats.csv", "comparison.csv", "comparison.json"),
)
# Recipe keys that format 1 did not record, with the values that its runs trained under.
_KEYS_SINCE_FORMAT_1 = {"altered_copies": False}
_STEPS_SINCE_FORMAT_1 = ("resize", "standard-contrast")  # In recipes that had none.
_OTHER_DATA = "the images or their labels differ"
_REREAD = (
    " An earlier release began this run. If the files are the same, the cause is that this one "
    "reads them differently: it keeps the visits of a subject whose label changes, takes each "
    "scan's label from its own visit, counts NL, CU and SMC as controls, leaves out scans that are "
    "not T1, opens archives among the scans, and scales 16-bit pictures by another rule. Such a "
    "run needs a new --out, though its model still works."
)
_LIBRARIES = ("ad-ray", "ray", "torch", "numpy", "scikit-learn", "timm", "imbalanced-learn")


@dataclass(frozen=True)
class RunFolder:
    """A folder of results, whose run.json records the settings that they were made with."""

    path: Location

    @property
    def record(self) -> Location:
        return self.path / _RECORD

    def _read_record(self) -> dict[str, Any]:
        try:
            content = json.loads(self.record.read_bytes())
        except ValueError as error:
            raise UserError(f"{self.record} is damaged; choose another --out.") from error
        require_format(self.record, content, FORMAT_VERSION)
        return content

    @property
    def settings(self) -> dict[str, Any] | None:
        """What the folder's training was started with; None until some has."""
        settings = self._read_record().get("settings")
        for recipe in (settings or {}).get("recipes", {}).values():
            recipe |= _KEYS_SINCE_FORMAT_1 | recipe
        return settings

    @property
    def is_from_earlier_release(self) -> bool:
        """Whether it began before only T1 scans were used, and before subjects had pseudonyms."""
        return self.record.is_file() and self._read_record()["format_version"] < 3

    def earlier_subjects(self) -> set[str]:
        """Return the `subject_key`s that an earlier release's run began with, and so keeps."""
        manifest = self.path / "manifest.csv"
        if not (self.is_from_earlier_release and self.settings and manifest.is_file()):
            return set()
        rows = csv.DictReader(io.StringIO(manifest.read_bytes().decode(errors="replace")))
        return {subject_key(row.get("subject") or "") for row in rows}

    @property
    def may_use_copies(self) -> bool:
        """False for a run that began without augmented copies, and so goes on without them."""
        return not (settings := self.settings) or bool(settings["augmented_set"])

    def as_recorded(self, recipes: Sequence[Recipe], overrides: Sequence[str]) -> list[Recipe]:
        """Return the recipes as this folder's run began with them.

        A run from an earlier release goes on without what its recipes have gained since, unless
        `overrides` asks for it.
        """
        if self._read_record()["format_version"] > 1 or not self.settings:
            return list(recipes)
        asked = overridden_keys(overrides)
        kept = {key: old for key, old in _KEYS_SINCE_FORMAT_1.items() if key not in asked}
        recipes = [recipe.model_copy(update=kept) for recipe in recipes]
        return list(recipes if "preprocessing.steps" in asked else map(_without_new_steps, recipes))

    def require_same(self, settings: dict[str, Any]) -> None:
        """Refuse settings that differ from the recorded ones.

        Only the given keys are compared, so that those known early are refused early.
        """
        stored = self.settings
        if stored and stored.get("command") != settings.get("command", stored.get("command")):
            raise UserError(f"{self.path} holds another command's results; choose another --out.")
        if stored and (changes := list(_changes({k: stored.get(k) for k in settings}, settings))):
            is_reread = _OTHER_DATA in changes and self.is_from_earlier_release
            raise UserError(
                f"{self.path} holds a run with other settings: {name_some(changes, 3, '; ')}. "
                "Repeat its settings to resume it, or choose another --out." + _REREAD * is_reread
            )

    def claim(self, settings: dict[str, Any]) -> None:
        """Record the settings, or check them if the folder already has some."""
        self.require_same(settings)
        if self.settings is None:
            self._write_record(settings)

    def _write_record(self, settings: dict[str, Any] | None) -> None:
        record = {"format_version": FORMAT_VERSION, "settings": settings, "versions": versions()}
        write_json(self.record, record)


def _without_new_steps(recipe: Recipe) -> Recipe:
    if recipe.preprocessing.steps != _STEPS_SINCE_FORMAT_1:
        return recipe
    plain = recipe.preprocessing.model_copy(update={"steps": ()})
    return recipe.model_copy(update={"preprocessing": plain})


def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that can change a result."""
    return {"python": python_version(), **{name: version(name) for name in _LIBRARIES}}


def _changes(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if key == "recipes" and old.keys() != new.keys():
            yield f"{key} was {', '.join(old)}, now {', '.join(new)}"
            return
        for name in {**old, **new}:  # Some keys are recorded only when they are set.
            yield from _changes(old.get(name, "not set"), new.get(name, "not set"), name)
    elif key == AGE_SETTING and old != new:
        was = f"it was {'' if old else 'not '}adjusted for age"
        yield "the ages differ" if old and new else was
    elif old != new:
        yield _OTHER_DATA if key == "data" else f"{key} was {old}, now {new}"


@contextmanager
def open_run_folder(path: Location) -> Iterator[RunFolder]:
    """Create or open the folder, locked for the block. One with files not ours is refused."""
    require_lasting("--out", path)
    folder = RunFolder(path.absolute())
    if not folder.record.is_file():
        _require_absent(path, (*_EARLY_OUTPUTS, *_RESULTS))
    with ExitStack() as lock:
        try:
            lock.enter_context(locked(path))
            if not folder.record.is_file():
                folder._write_record(None)
        except OSError as error:
            raise UserError(f"Cannot write to --out {path}: {error.strerror}.") from error
        if folder.settings is None:
            _require_absent(path, _RESULTS)
        yield folder


def _require_absent(path: Location, names: Sequence[str]) -> None:
    if foreign := [name for name in names if (path / name).exists()]:
        raise UserError(
            f"--out {path} already holds {name_some(foreign)}, which ad-ray did not write and "
            "would replace. Choose another folder."
        )
