"""A run's held-out rows, and the file that holds their logits."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ad_ray.errors import UserError
from ad_ray.evaluation.subgroups import subgroup_metrics
from ad_ray.evaluation.summary import BOTH_LEVELS, LogitPredictions, Predictions
from ad_ray.storage import Location, metadata_of, write_bytes

LOGITS_FILE = "held-out.safetensors"


@dataclass(frozen=True)
class PaperFindings:
    """What must be said beside a score under a paper's protocol."""

    warning: str
    overlap: dict[str, Any]
    claim: float | None
    real_slice: dict[str, Any] | None  # The scores without synthetic test rows, if there are any.

    def as_metrics(self) -> dict[str, Any]:
        """Return its part of metrics.json."""
        real = {"real_slice": self.real_slice} if self.real_slice else {}
        return {"warning": self.warning, "overlap": self.overlap, "claim": self.claim, **real}


class Repeat(NamedTuple):
    """One more cross-validation of the same rows, with other folds."""

    fold: np.ndarray  # Of each slice.
    logits: np.ndarray  # (members, slices, classes)
    unadjusted: np.ndarray | None = None  # If `logits` are adjusted for age.


@dataclass(frozen=True)
class HeldOut:
    """The test rows of all the folds, with each member's logits for them."""

    table: pd.DataFrame  # path, subject, fold and label first; a row for each of `scored`'s.
    scored: LogitPredictions
    levels: tuple[str, ...]  # Those that can be scored, with the headline level first.
    paper: PaperFindings | None = None
    unadjusted: LogitPredictions | None = None  # If `scored` is adjusted for age.
    repeats: tuple[Repeat, ...] = ()  # Those after the first, which is `scored`.

    def adjusting(self, unadjusted: "HeldOut") -> "HeldOut":
        """Return these adjusted logits, together with those that they were made from."""
        pairs = zip(self.repeats, unadjusted.repeats, strict=True)
        repeats = tuple(own._replace(unadjusted=other.logits) for own, other in pairs)
        return replace(self, unadjusted=unadjusted.scored, repeats=repeats)

    def by_repeat(self) -> list["HeldOut"]:
        """Return each repeat on its own, from the first."""
        later = [
            HeldOut(
                self.table.assign(fold=fold),
                replace(self.scored, logits=logits),
                self.levels,
                unadjusted=None if unadjusted is None else replace(self.scored, logits=unadjusted),
            )
            for fold, logits, unadjusted in self.repeats
        ]
        return [replace(self, repeats=()), *later]

    def subgroup_metrics(self, reported: Predictions, seed: int) -> dict[str, Any]:
        """Return `groups` for metrics.json, if subjects are scored and have covariates."""
        return subgroup_metrics(reported, self.table, seed) if "subject" in self.levels else {}

    def save_logits(self, out: Location) -> None:
        """Write each member's own logits, from which `ensemble` can combine runs later."""
        arrays = {
            "label": self.scored.label,
            "person": self.scored.subject,
            "logits": self.scored.logits,
            **({} if self.scored.visits is None else {"visit": self.scored.visits}),
        }
        if self.unadjusted:
            arrays["unadjusted_logits"] = np.ascontiguousarray(self.unadjusted.logits)
        for name, each in zip(Repeat._fields, zip(*self.repeats, strict=True), strict=False):
            if each[0] is not None:
                arrays[f"repeat_{name}"] = np.stack(each)
        about = {"classes": self.scored.classes, "table": self.table.to_dict("list")}
        write_bytes(out / LOGITS_FILE, save(arrays, {"about": json.dumps(about)}))

    @classmethod
    def load(cls, run: Location) -> "HeldOut":
        """Read what `save_logits` wrote in a run folder."""
        content = (run / LOGITS_FILE).read_bytes()
        try:
            arrays, about = load(content), json.loads(metadata_of(content)["about"])
        except SafetensorError as error:
            raise UserError(
                f"{run / LOGITS_FILE} is damaged; repeat that run's command to write it again."
            ) from error
        rows = arrays["label"], arrays["person"], arrays["logits"]
        scored = LogitPredictions(about["classes"], *rows, visits=arrays.get("visit"))
        unadjusted = arrays.get("unadjusted_logits")
        repeats = [arrays[key] for name in Repeat._fields if (key := f"repeat_{name}") in arrays]
        return cls(
            pd.DataFrame(about["table"]),
            scored,
            BOTH_LEVELS,
            unadjusted=None if unadjusted is None else replace(scored, logits=unadjusted),
            repeats=tuple(Repeat(*one) for one in zip(*repeats, strict=True)),
        )
