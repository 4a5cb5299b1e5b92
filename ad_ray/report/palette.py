"""The figures' colours, and what each becomes in a page with a dark theme."""

import re

PAPER, INK, MUTED, GRID = "#ffffff", "#1c2330", "#566072", "#e6e9ef"
BLUE, ORANGE, RED, GREY = "#1f5fa8", "#d9730d", "#a32020", "#888888"

# Other colours, such as those of the classes, can be seen on both backgrounds.
_IN_THE_DARK = {
    PAPER: "#11161e",
    INK: "#e6eaf1",
    MUTED: "#9ba6b8",
    GRID: "#323b4a",
    BLUE: "#6fb0f5",
    RED: "#f47b7b",
}
_PAINT = re.compile(f"(fill|stroke): ({'|'.join(_IN_THE_DARK)})")


def themed(svg: str) -> str:
    """Return the SVG with colours that follow the page's light or dark theme.

    This is for a page only, since editors do not know `light-dark`. An old browser skips it.
    """

    def both(paint: re.Match[str]) -> str:
        return f"{paint[0]}; {paint[1]}: light-dark({paint[2]}, {_IN_THE_DARK[paint[2]]})"

    return re.sub(r"<[^>]+>", lambda tag: _PAINT.sub(both, tag[0]), svg)
