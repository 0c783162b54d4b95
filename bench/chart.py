"""Draws pairs of bars as SVG, on one linear scale."""

from dataclasses import dataclass
from html import escape

WIDTH, TOP, BAR, GAP = 760, 48, 20, 14
BARS_AT, BARS_END = 230, 690
OURS, THEIRS = "#1f6feb", "#9aa4b0"
TITLE = "Tasks a second, from submission to result (more is better)"


@dataclass
class Group:
    title: str
    bars: list[tuple[str, float, str]]
    """Each bar's name, length and label. The first is Fencepost's."""


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def draw(groups: list[Group]) -> str:
    scale = (BARS_END - BARS_AT) / max(length for group in groups for _, length, _ in group.bars)
    parts, y = [text(16, 28, TITLE, ' font-size="15" font-weight="bold"')], TOP
    for group in groups:
        parts.append(text(16, y + 14, group.title, ' font-weight="bold"'))
        for place, (name, length, label) in enumerate(group.bars):
            size = f'width="{max(length * scale, 1):.1f}" height="{BAR - 3}"'
            parts += [
                text(BARS_AT - 8, y + 14, name, ' text-anchor="end"'),
                f'<rect x="{BARS_AT}" y="{y}" {size} fill="{THEIRS if place else OURS}"/>',
                text(BARS_AT + length * scale + 6, y + 14, label),
            ]
            y += BAR
        y += GAP
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}"',
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{TITLE}</title>",
        f'<rect width="{WIDTH}" height="{y}" fill="#ffffff"/>',
    ]
    return "\n".join([*head, *parts, "</svg>\n"])
