"""How a regression's answer follows from its members' outputs."""

import math
from collections.abc import Mapping

import numpy as np

from ad_ray.evaluation.calibration import COVERAGE
from ad_ray.evaluation.regression.fitted import Pool, Regression
from ad_ray.inference.answer import Answer, EnsembleCombiner, Level, Vote
from ad_ray.inference.bundle import Bundle

NO_MAPS = "Evidence maps are only for classifiers, and this model is a regression."


def decimals_for(error: float) -> int:
    """Return how many decimals to show of numbers that are uncertain by about this much."""
    return max(0, 1 - math.floor(math.log10(error))) if error else 2


def describe_interval(interval: tuple[float, float], coverage: float) -> str:
    """Put an interval into words, with as many decimals as its answer's label has."""
    low, high = interval
    decimals = decimals_for((high - low) / 2)
    return f"{coverage:.0%} interval {low:z.{decimals}f} to {high:z.{decimals}f}"


class RegressionCombiner(EnsembleCombiner):
    """Answers with a number and its conformal interval."""

    def __init__(self, bundle: Bundle, regression: Regression) -> None:
        super().__init__(bundle)
        self._regression = regression

    def calibration_level(self, different_slices: int) -> Level:
        return "person" if different_slices >= self._regression.whole_person else "slice"

    def _pool(self, level: Level | None) -> Pool:
        return self._regression.person if level == "person" else self._regression.slice

    def members_for(self, level: Level | None) -> list[int]:
        return self._pool(level).voters

    def answer(
        self,
        calibrated_for: Level | None,
        logits: Mapping[int, np.ndarray],
        age: float | None = None,
    ) -> Answer:
        """Combine outputs into an answer. Each member's are (slices, folds, 1)."""
        pool, target = self._pool(calibrated_for), self._regression.target
        votes = [self._estimate(logits[member]) for member in pool.voters]
        value, slices = float(np.dot(pool.weights, votes)), len(logits[pool.voters[0]])

        def named(number: float) -> dict:
            label = f"{target} {number:z.{decimals_for(pool.half_width)}f}"
            return {"label": label, "probabilities": {}, "value": number}

        return Answer(
            **named(value),
            target=target,
            interval=(value - pool.half_width, value + pool.half_width),
            coverage=COVERAGE,
            plausible=None,
            decision=None,
            level="person" if slices > 1 else "slice",
            slices=slices,
            calibrated_for=calibrated_for,
            age=age,
            notes=["This model estimates from the scan alone, so it ignored the age."] * bool(age),
            members=[
                Vote(name=self._names[member], weight=weight, **named(vote))
                for member, vote, weight in zip(pool.voters, votes, pool.weights, strict=True)
            ],
            sat_out=[name for member, name in enumerate(self._names) if member not in pool.voters],
            model=self._id,
            synthetic_model=bool(self._index.card.get("synthetic")),
            notice=self.notice,
        )

    def _estimate(self, outputs: np.ndarray) -> float:
        scalings = enumerate(self._regression.scalings)
        return float(np.mean([one.restore(outputs[:, fold]) for fold, one in scalings]))


def combiner_for(bundle: Bundle) -> EnsembleCombiner:
    """Return what combines this bundle's members: a regression's, or a classifier's."""
    regression = bundle.index.regression
    return RegressionCombiner(bundle, regression) if regression else EnsembleCombiner(bundle)
