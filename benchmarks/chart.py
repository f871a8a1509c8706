"""The headline ratios as a bar chart, on a logarithmic scale."""

import math
from html import escape

WIDTH, ROW_HEIGHT, ONE_X, PER_DOUBLING = 980, 26, 620, 44
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#1f2328}.back{fill:#fff}line{stroke:#d0d7de}"
    ".ahead{fill:#1a7f64}.behind{fill:#c2410c}"
    "@media(prefers-color-scheme:dark){text{fill:#e6edf3}.back{fill:#0d1117}line{stroke:#30363d}}"
)


def draw(rows):
    height = ROW_HEIGHT * (len(rows) + 2)
    parts = [f'<rect class="back" width="{WIDTH}" height="{height}"/>']
    for ratio in (1, 2, 5, 10, 20, 50, 100):
        x = _position(ratio)
        parts.append(f'<line x1="{x}" x2="{x}" y1="{ROW_HEIGHT}" y2="{height - 12}"/>')
        parts.append(f'<text x="{x}" y="18" text-anchor="middle">{ratio}x</text>')
    for number, row in enumerate(rows, 1):
        y, end = ROW_HEIGHT * number + 8, _position(row.ratio)
        label = escape(f"{row.work.replace('`', '')} ({row.peer.replace('`', '')})")
        kind = "ahead" if row.ratio >= 1 else "behind"
        parts += [
            f'<text x="{min(end, ONE_X - 16) - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<rect class="{kind}" x="{min(end, ONE_X)}" y="{y}" width="{abs(end - ONE_X)}" height="17"/>',
            f'<text x="{max(end, ONE_X) + 6}" y="{y + 13}">{row.ratio:.1f}x</text>',
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">\n'
        f"<title>How many times better runner is than the best peer</title><style>{STYLE}</style>\n"
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _position(ratio):
    return round(ONE_X + PER_DOUBLING * math.log2(min(ratio, 120)))
