"""The numbers in a table's cells, with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Sequence

from ad_ray.errors import UserError

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def number_in(cell: str) -> float:
    """Read a small number, such as an age, whose comma can only be a decimal one. Or else NaN."""
    text = unicodedata.normalize("NFKC", cell).replace(",", ".").replace("\u2212", "-")
    try:
        number = math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def numbers_in(cells: Sequence[str], column: str) -> list[float]:
    """Read a column of numbers of any size. A cell that is empty or no number gives NaN."""
    with_comma = [cell for cell in cells if "," in cell]
    if not (with_comma and all(map(_GROUPED.fullmatch, with_comma))):
        return list(map(number_in, cells))
    if not any("." in cell or cell.count(",") > 1 for cell in cells):
        raise UserError(
            f"The comma in the {column} '{with_comma[0]}' may mark decimals or thousands. "
            "Save the table with decimal points and no thousands separator, or as .xlsx."
        )
    return [number_in(cell.replace(",", "")) for cell in cells]
