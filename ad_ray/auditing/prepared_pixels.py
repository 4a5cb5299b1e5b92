"""Put a source's volumes through the preparation chain, and their slices into the cache."""

from collections.abc import Container, Sequence
from dataclasses import replace

from ad_ray.auditing.preparation import prepare_scans
from ad_ray.auditing.quality import quality_row
from ad_ray.data.labelling import LeftOut
from ad_ray.data.source import Source
from ad_ray.data.subjects import Subject
from ad_ray.errors import BadImageError, UserError, name_some
from ad_ray.preprocessing.cache import Cache, Shard, stacked_inputs
from ad_ray.preprocessing.slicing import views_of_prepared
from ad_ray.preprocessing.steps import FULL_SIZE
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Preprocessing
from ad_ray.report.quality import QualityRow


def prepare_into_cache(
    source: Source,
    cache: Cache,
    settings: Sequence[Preprocessing],
    gpu: bool | None,
    reporter: Reporter,
) -> tuple[Source, list[QualityRow]]:
    """Cache every volume's inputs, and leave out the volumes that quality control refuses.

    The axial slices are cached at full size too, so that no report has to read a raw head.

    Returns:
        The source without the refused volumes, and a row of quality.csv for every volume.
    """
    volumes = [scan for scan in source.scans.values() if scan.slices > 1]
    if not (volumes and (chain := cache.chain)):
        return source, []
    settings = list(dict.fromkeys([FULL_SIZE, *settings]))
    quality, reasons = [], {}
    for scan, prepared in prepare_scans(source.root, volumes, cache.folder, reporter, gpu):
        quality.append(row := quality_row(scan.path, prepared))
        shard = Shard(source.root, (scan,), chain)
        if isinstance(prepared, str) or prepared.refusal:
            reasons[scan.path] = row.reason
        elif missing := [one for one in settings if not cache.has(shard, one)]:
            try:
                images = views_of_prepared(prepared, [one.view for one in missing], chain)
            except BadImageError as error:
                raise UserError(f"{source.root / scan.path}: {error}.") from error
            for one in missing:
                cache.put(shard, one, stacked_inputs(images, one))
    if not (subjects := _without(source.subjects, reasons)):
        listing = (f"{source.root / path}: {reason}" for path, reason in sorted(reasons.items()))
        raise UserError("No scan could be prepared:\n  " + name_some(listing, 5, separator="\n  "))
    refused = [LeftOut("file", path, f"as {reason}") for path, reason in sorted(reasons.items())]
    accepted = replace(
        source,
        subjects=subjects,
        augmented=_without(source.augmented, reasons),
        left_out=source.left_out + refused,
    )
    return accepted, quality


def _without(subjects: Sequence[Subject], paths: Container[str]) -> tuple[Subject, ...]:
    kept = []
    for subject in subjects:
        visits = (
            replace(visit, scans=tuple(scan for scan in visit.scans if scan.path not in paths))
            for visit in subject.visits
        )
        kept.append(replace(subject, visits=tuple(visit for visit in visits if visit.scans)))
    return tuple(subject for subject in kept if subject.visits)
