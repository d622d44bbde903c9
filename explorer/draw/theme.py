"""The colours. Sign is blue against orange everywhere, and no meaning rests on red against green."""

from typing import Literal

Theme = Literal["light", "dark"]

PALETTES: dict[Theme, dict[str, str]] = {
    "light": {
        "page": "#f6f7f9",
        "panel": "#ffffff",
        "border": "#dde1e7",
        "text": "#1b2330",
        "muted": "#5c6778",
        "node": "#f3f5f8",
        "outline": "#b4bdca",
        "flow": "#74839a",
        "accent": "#0b6e7a",
        "leaf": "#dff3f4",
        "second": "#7651c2",
        "second-fill": "#f0eafc",
        "lit": "#ffe9a8",
        "alarm": "#c2185b",
        "alarm-fill": "#fdebf2",
        "warning": "#935c00",
        "negative": "#2b6cc4",
        "zero": "#f1f2f4",
        "positive": "#e07b1a",
    },
    "dark": {
        "page": "#11151c",
        "panel": "#191f29",
        "border": "#2b3442",
        "text": "#e6eaf0",
        "muted": "#9ca8b9",
        "node": "#222a37",
        "outline": "#4a576b",
        "flow": "#8393ab",
        "accent": "#55c7d2",
        "leaf": "#15363c",
        "second": "#b69cf2",
        "second-fill": "#2d2747",
        "lit": "#54451a",
        "alarm": "#ff7aad",
        "alarm-fill": "#3d1f2e",
        "warning": "#f0b44c",
        "negative": "#5b9cf0",
        "zero": "#252c38",
        "positive": "#f59a3c",
    },
}


def css_variables() -> str:
    rules = []
    for theme, palette in PALETTES.items():
        variables = "".join(f"--{name}:{colour};" for name, colour in palette.items())
        rules.append(f".ax[data-theme={theme}]{{{variables}}}\n")
    return "".join(rules)
