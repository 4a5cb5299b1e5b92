"""Which trial a sweep runs next, and the record of them all. Only the driver holds it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ad_ray.errors import UserError
from ad_ray.recipes.schema import Recipe
from ad_ray.recipes.search_space import RECIPE_KEY, Point, Range, SearchSpace
from ad_ray.storage import Location, write_json
from ad_ray.training.checkpoints import FoldFiles

BASELINE = {"imbalance": "none"}
_DRAWS_FOR_A_NEW_POINT = 50


@dataclass
class Trial:
    """One point of the search space, and what has become of it. trials.json stores these."""

    point: Point
    key: str  # Names its folder. Points that give the same recipe are one trial.
    status: Literal["unfinished", "ok", "stopped", "failed"] = "unfinished"
    fold_scores: list[float] = field(default_factory=list)
    error: str = ""
    may_succeed_later: bool = False

    @property
    def score(self) -> float | None:
        """The mean over the folds scored so far."""
        return sum(self.fold_scores) / len(self.fold_scores) if self.fold_scores else None

    def end(self, folds: int, error: str, may_succeed_later: bool) -> None:
        """Set the final status: failed, stopped before all `folds` were scored, or ok."""
        self.error, self.may_succeed_later = error, may_succeed_later
        self.status = "failed" if error else "ok" if len(self.fold_scores) == folds else "stopped"


class Search:
    """Goes through a grid, or samples the space with Optuna. The first trial is the baseline.

    Args:
        recipe_at: Gives the recipe for a point of the space.
        record: The JSON file that lists the trials. A rerun goes on from it.
    """

    def __init__(
        self, space: SearchSpace, recipe_at: Callable[[Point], Recipe], record: Location, seed: int
    ) -> None:
        self.space, self.recipe_at, self._record = space, recipe_at, record
        self.trials = self._read() if record.is_file() else []
        self._tried = {recipe_at(trial.point) for trial in self.trials}
        for point in (BASELINE, *(() if space.trials else space.grid())):
            self._add(point)
        for trial in self.trials:  # A damaged fold is trained again once it has been deleted.
            folds = range(len(trial.fold_scores) if trial.status == "ok" else 0)
            if not all(FoldFiles(record.parent / trial.key, n).result.is_file() for n in folds):
                trial.status = "unfinished"
        self._waiting = [t for t in self.trials if t.status == "unfinished" or t.may_succeed_later]
        self._most = space.size + 1
        self._asked: dict[str, optuna.Trial] = {}
        if space.trials:
            optuna.logging.set_verbosity(optuna.logging.ERROR)
            # With the same seed, a rerun would draw the points that it already has.
            sampler = optuna.samplers.TPESampler(seed=(seed + len(self.trials)) % 2**32)
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
            for trial in self.trials[1:]:
                self._study.enqueue_trial(dict(trial.point))
                self._asked[trial.key] = self._ask()
                if trial not in self._waiting:
                    self._tell(trial)

    def _read(self) -> list[Trial]:
        try:
            return [Trial(**fields) for fields in json.loads(self._record.read_bytes())]
        except (ValueError, TypeError) as error:
            raise UserError(f"{self._record} is damaged; delete it. No fold is lost.") from error

    @property
    def is_adaptive(self) -> bool:
        return bool(self.space.trials)

    @property
    def size(self) -> int:
        """How many trials the whole sweep has, with the baseline."""
        return min(1 + self.space.trials, self._most) if self.space.trials else len(self.trials)

    @property
    def left(self) -> int:
        """How many trials `propose` may still give."""
        return len(self._waiting) + self.size - len(self.trials)

    def recipe_of(self, trial: Trial) -> Recipe:
        return self.recipe_at(trial.point)

    def name_of(self, trial: Trial) -> str:
        """Name a trial by its values, such as "focal, dropout=0.3"."""
        recipe, parts = self.recipe_of(trial), []
        for key, value in trial.point.items():
            text = f"{value:.3g}" if isinstance(value, float) else str(value)
            if key == RECIPE_KEY:
                parts.append(recipe.name)
            elif recipe.has_key(key) or trial.point == BASELINE:
                parts.append(text if key == "imbalance" else f"{key}={text}")
        return ", ".join(parts)

    def propose(self) -> Trial | None:
        """Return the next trial: an unfinished one, or else a new one, or None at the end."""
        if self._waiting:
            trial = self._waiting.pop(0)
            trial.status, trial.error, trial.may_succeed_later = "unfinished", "", False
            return trial
        for _ in range(_DRAWS_FOR_A_NEW_POINT if self.left else 0):
            asked = self._ask()
            if new := self._add(asked.params):
                self._asked[new.key] = asked
                self._save()
                return new
            self._study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        return None

    def finish(self, trial: Trial) -> None:
        """Record a trial that has ended, and let the sampler learn from it."""
        self._save()
        if trial.key in self._asked:
            self._tell(trial)

    def _add(self, point: Point) -> Trial | None:
        if (recipe := self.recipe_at(point)) in self._tried:
            return None
        self._tried.add(recipe)
        key = hashlib.sha256(recipe.model_dump_json().encode()).hexdigest()[:10]
        self.trials.append(Trial(point, key))
        return self.trials[-1]

    def _save(self) -> None:
        write_json(self._record, list(map(asdict, self.trials)))

    def _ask(self) -> optuna.Trial:
        return self._study.ask({key: _distribution(one) for key, one in self.space.space.items()})

    def _tell(self, trial: Trial) -> None:
        self._study.tell(self._asked.pop(trial.key), 0 if trial.error else trial.score)


def _distribution(values: list[Any] | Range) -> Any:
    if not isinstance(values, Range):
        return CategoricalDistribution(values)
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)
