"""A list of contents for a long page, made from the headings that it turned out to have."""

import re
from itertools import count

_HEADING = re.compile(r"<h([23])>(.*?)</h\1>")
_FEWEST_HEADINGS = 4


def with_contents(page: str) -> str:
    """Return the page with a list of its headings before the first, unless it has only a few."""
    headings = list(_HEADING.finditer(page))
    if len(headings) < _FEWEST_HEADINGS:
        return page
    links = "".join(
        f'<li class="level-{heading[1]}"><a href="#section-{number}">{heading[2]}</a></li>\n'
        for number, heading in enumerate(headings, start=1)
    )
    start, numbers = headings[0].start(), count(1)
    sections = _HEADING.sub(
        lambda found: f'<h{found[1]} id="section-{next(numbers)}">{found[2]}</h{found[1]}>',
        page[start:],
    )
    contents = f'<nav aria-label="Contents"><b>Contents</b><ol>\n{links}</ol></nav>\n'
    return page[:start] + contents + sections
