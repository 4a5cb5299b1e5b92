"""A run's held-out rows, and the files that hold them."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ad_ray.data.manifest import COVARIATES
from ad_ray.errors import UserError
from ad_ray.evaluation.subgroups import subgroup_scores
from ad_ray.evaluation.summary import Scored
from ad_ray.storage import Location, metadata_of, write_bytes, write_csv

LOGITS_FILE = "held-out.safetensors"
BOTH_LEVELS = ("subject", "slice")
_TABLES = {"slice": "predictions.csv", "subject": "subjects.csv"}


@dataclass(frozen=True)
class HeldOut:
    table: pd.DataFrame  # path, subject, fold and label first; a row for each of `scored`'s.
    scored: Scored
    levels: tuple[str, ...]  # The first is the one that is reported first.
    facts: dict[str, Any]

    def write_predictions(self, out: Location, reported: Scored) -> None:
        for level in self.levels:
            rows = self.table.drop(columns=["digest", *COVARIATES], errors="ignore")
            if level == "subject":
                rows = rows.groupby(reported.subject).first().drop(columns=["path", "slice"])
            elif (rows["slice"] < 0).all():
                rows = rows.drop(columns="slice")
            shares = pd.DataFrame(reported.at(level)[2], columns=reported.classes).add_prefix("p_")
            last = rows.filter(["slice", "warning"])  # After the probabilities.
            table = rows.drop(columns=last.columns).join(shares).join(last)
            table["answer"] = np.array(reported.classes)[reported.said(level)]
            table = table.sort_values(list(rows.columns))
            write_csv(out / _TABLES[level], table.columns, table.itertuples(index=False))

    def subgroups(self, reported: Scored, seed: int) -> dict[str, Any]:
        """`groups`, where the label table has ages, sexes or sites."""
        if "subject" not in self.levels:
            return {}
        groups = subgroup_scores(reported, self.table[COVARIATES], seed)
        return {"groups": groups} if groups else {}

    def save_logits(self, out: Location) -> None:
        """Each member's own, which is what another ensemble is made from."""
        arrays = {
            "label": self.scored.label,
            "person": self.scored.subject,
            "logits": self.scored.logits,
        }
        about = {"classes": self.scored.classes, "table": self.table.to_dict("list")}
        write_bytes(out / LOGITS_FILE, save(arrays, {"about": json.dumps(about)}))

    @classmethod
    def load(cls, run: Location) -> "HeldOut":
        content = (run / LOGITS_FILE).read_bytes()
        try:
            arrays, about = load(content), json.loads(metadata_of(content)["about"])
        except SafetensorError as error:
            raise UserError(
                f"{run / LOGITS_FILE} is damaged; repeat that run's command to write it again."
            ) from error
        return cls(
            pd.DataFrame(about["table"]),
            Scored(about["classes"], arrays["label"], arrays["person"], arrays["logits"]),
            BOTH_LEVELS,
            {},
        )
