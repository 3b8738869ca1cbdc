"""Draws results as bars of Heddle's speed over each peer's."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

ROW, LEFT, UNIT, LONGEST = 19, 400, 190, 2.0


@dataclass
class Result:
    group: str
    case: str
    peer: str
    unit: str
    rate: float
    peer_rate: float
    #: The norm of the difference from an f64 result, over the norm of that.
    error: float
    peer_error: float

    @property
    def ratio(self) -> float:
        return self.rate / self.peer_rate


def draw(results: Sequence[Result], device: str) -> str:
    """An SVG. Bars stop at twice the peer's speed; their labels do not."""
    bottom = ROW * (len(results) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{bottom + ROW}" font-family="sans-serif"'
        ' font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">Speed over the peer\'s, on an {escape(device)}</text>',
    ]
    for index, result in enumerate(results):
        top, width = ROW * (index + 2), round(UNIT * min(result.ratio, LONGEST))
        label = escape(f"{result.group}, {result.case}, over {result.peer}")
        colour = "#2a7ab0" if result.ratio >= 1 else "#c77d2e"
        figure = f"{result.ratio:.2f} ({result.rate:.0f} {result.unit})"
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{top + 2}" width="{width}" height="{ROW - 5}" fill="{colour}"/>',
            f'<text x="{LEFT + max(width, UNIT) + 6}" y="{top + 12}">{figure}</text>',
        ]
    parts.append(f'<path d="M{LEFT + UNIT} {2 * ROW - 4}V{bottom + 4}" stroke="black" stroke-dasharray="3 3"/>')
    return "\n".join([*parts, "</svg>", ""])
