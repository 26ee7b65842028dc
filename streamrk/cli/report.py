"""Figures for people, or as JSON."""

import json
from typing import Any

from streamrk.io.rows import printable

_PERCENTAGES = ("frame_error", "phone_error", "accuracy", "coverage", "novel")


def show(figures: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(figures, indent=2) if as_json else "\n".join(_lines(figures, "")))


def _lines(figures: dict[str, Any], indent: str) -> list[str]:
    lines = []
    for name, value in figures.items():
        title = indent + printable(
            name.replace("_", " ") if not indent or not isinstance(value, dict) else name
        )
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {str(number): item for number, item in enumerate(value, 1)}
        if isinstance(value, dict):
            lines += [title, *_lines(value, indent + "  ")]
        elif value not in ("", []):
            lines.append(f"{title:<23} {f'{value:.2%}' if name in _PERCENTAGES else _spelled(value)}")
    return lines


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        words = list(map(_spelled, value))
        return (", " if any(" " in word for word in words) else " ").join(words)
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else printable(str(value))
