"""Give an augmented set's copies their subjects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ad_ray.auditing.pixels import cached_pixels, decode_into_cache
from ad_ray.data.identity.tracing import TRACING, UNTRACED, trace
from ad_ray.data.labelling import LeftOut
from ad_ray.data.source import Source, hash_table
from ad_ray.preprocessing.cache import Cache
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Preprocessing


class Traced(NamedTuple):
    """The outcome of tracing augmented copies."""

    copies: pd.DataFrame  # Those that may train, with `subject`, and `copy_of` where it is known.
    left_out: list[LeftOut]
    summary: dict[str, Any] | None

    @classmethod
    def none(cls, source: Source) -> "Traced":
        """Return the outcome when no copy is traced."""
        return cls(source.copies[:0].assign(subject="", copy_of=""), [], None)


def trace_copies(
    source: Source,
    images: pd.DataFrame,
    cache: Cache,
    also_cache: Sequence[Preprocessing],
    reporter: Reporter,
) -> Traced:
    """Find each augmented copy's subject, from the label table or else from its pixels.

    `images` are the source's, with their subjects. A copy takes its subject's label, and is left
    out if its own folder names another class.
    """
    copies = source.copies
    decode_into_cache(source.of_copies, cache, [TRACING, *also_cache], reporter)

    def compute() -> np.ndarray:
        pixels = (cached_pixels(one, cache, TRACING) for one in (source.of_copies, source))
        with reporter.progress(f"Tracing {len(copies):,} augmented copies") as advance:
            return trace(next(pixels), next(pixels), pd.factorize(images["subject"])[0], advance)

    named = copies["path"].map(lambda path: source.named_copies.get(path, ""))
    rows = np.full(len(copies), UNTRACED)
    if (named == "").any():
        size = f"height={TRACING.height} width={TRACING.width} steps={TRACING.steps}"
        rows = cache.numbers(f"{size} {hash_table(copies)} {hash_table(images)}", compute)
    origins = images.iloc[rows].reset_index(drop=True)[["path", "subject", "label"]]
    origins[rows == UNTRACED] = ""
    subject = origins["subject"].mask(named != "", named)
    used = images[images["left_out"] == ""]
    label, disagrees = _label_copies(copies["label"], subject, origins, used)
    reasons = {
        "being an augmented copy that cannot be traced to an original": subject == "",
        "being an augmented copy of someone who is left out": (subject != "") & label.isna(),
        "being an augmented copy in another class than the original that it matches": disagrees,
    }
    kept = copies.assign(subject=subject, label=label, copy_of=origins["path"])
    return Traced(
        kept[label.notna() & ~disagrees].reset_index(drop=True),
        [LeftOut("file", p, why) for why, which in reasons.items() for p in copies["path"][which]],
        {
            "images": len(copies),
            "traced": int((subject != "").sum()),
            "in_another_class": int(disagrees.sum()),
        },
    )


def _label_copies(
    filed_as: pd.Series, subject: pd.Series, origins: pd.DataFrame, used: pd.DataFrame
) -> tuple[pd.Series, pd.Series]:
    """Return each copy's label, missing if its subject is left out, and whether it is in doubt.

    A subject's label may change between visits, so a copy takes that of its original. With no
    original, it keeps the class that it is filed as, if its subject ever had that.
    """
    pairs = pd.MultiIndex.from_frame(used[["subject", "label"]].drop_duplicates())
    has_origin = (origins["subject"] == subject) & origins["path"].isin(used["path"])
    is_plausible = pd.MultiIndex.from_arrays([subject, filed_as]).isin(pairs)
    by_subject = used.groupby("subject")["label"]
    label = subject.map(by_subject.first()).astype(object).mask(is_plausible, filed_as)
    label = label.mask(has_origin, origins["label"])
    is_guess = ~has_origin & subject.map(by_subject.nunique()).gt(1)
    return label, label.notna() & (label != filed_as) & (filed_as.isin(used["label"]) | is_guess)
