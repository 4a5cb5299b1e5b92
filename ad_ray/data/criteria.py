"""Who takes part in a study: the conditions of `--where`, and the subjects of `--exclude`."""

from dataclasses import dataclass

from ad_ray.storage import Location


@dataclass(frozen=True)
class Criteria:
    """A study's inclusion and exclusion criteria. The default keeps everybody."""

    where: tuple[str, ...] = ()
    exclude: Location | None = None
