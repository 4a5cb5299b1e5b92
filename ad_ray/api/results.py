"""Read the files that a job wrote."""

import json
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Any

from ad_ray.api.model import Model, load
from ad_ray.api.paths import PathArg, resolve
from ad_ray.errors import UserError
from ad_ray.storage import Location, unguard_cell

if TYPE_CHECKING:
    import pandas as pd

_TEXT_COLUMNS = (
    *("path", "subject", "fold", "label", "answer", "name", "site"),
    *("copy_of", "other_path", "other_subject", "reason", "prepared", "mask"),
)


@dataclass(frozen=True, init=False)
class Results:
    """An `out` folder. Each file is read when it is asked for."""

    path: Location

    def __init__(self, path: PathArg) -> None:
        object.__setattr__(self, "path", resolve(path))

    @property
    def report(self) -> Location:
        """The path of report.html."""
        return self.path / "report.html"

    @property
    def audit(self) -> dict[str, Any]:
        """The content of audit.json."""
        return json.loads(self._read("audit.json"))

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        return json.loads(self._read("metrics.json"))

    def table(self, name: str) -> "pd.DataFrame":
        """Read a CSV file, such as `manifest`, `predictions`, `subjects` or `quality`.

        Names and folds stay text, even where they look like numbers.
        """
        import pandas as pd

        content = BytesIO(self._read(f"{name.removesuffix('.csv')}.csv"))
        return pd.read_csv(content, converters=dict.fromkeys(_TEXT_COLUMNS, unguard_cell))

    @cached_property
    def model(self) -> Model:
        """The model that the job trained."""
        return load(self.path)

    def _read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError as error:
            raise UserError(
                f"{self.path} has no {name}: its job writes none, or has not finished."
            ) from error
