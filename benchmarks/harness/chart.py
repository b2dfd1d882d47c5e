"""Draws the speed on unchanged files as an SVG chart. Packs are left to the tables, since they do another job."""

from collections.abc import Sequence
from html import escape

from benchmarks.harness.tables import Figures, best, ratio

_WIDTH, _LEFT, _LONGEST, _BAR, _GAP, _TOP = 880, 340, 340, 15, 12, 56
_COLOURS = {"plain": "#afb8c1", "peer": "#57606a", "avfeed": "#0969da"}


def svg(results: Sequence[Figures]) -> str:
    """For each workload, bars for the plain loader, the best peer and avfeed, the longest at full width."""
    shapes, y = [], _TOP
    for result in results:
        if any(target["measure"] == "start" for target in result["targets"]):
            continue  # under its title, a bar would read as a gain in start-up time
        # The first avfeed contender does the workload's own job; later ones may change the sampling.
        ours = next((name for name, each in result["contenders"].items() if each["role"] == "avfeed"), "avfeed")
        bars = {role: found for role in _COLOURS if (found := best(result, ours if role == "avfeed" else role))}
        if len(bars) < 2 or "avfeed" not in bars:
            continue
        costs = [cost for cost, _ in bars.values()]
        shapes.append(_label(_LEFT - 12, y + len(bars) * _BAR // 2 + 4, result["title"], 'text-anchor="end"'))
        for role, (cost, name) in bars.items():
            length = _LONGEST * min(costs) / cost
            shapes.append(
                f'<rect x="{_LEFT}" y="{y}" width="{length:.1f}" height="{_BAR - 2}" fill="{_COLOURS[role]}"/>'
            )
            weight = "bold" if role == "avfeed" else "normal"
            text = f"{ratio(costs[0] / cost)} {name}"
            shapes.append(_label(_LEFT + length + 6, y + _BAR - 4, text, f'font-size="11" font-weight="{weight}"'))
            y += _BAR
        y += _GAP
    title = "Items per CPU second on one thread, files unchanged"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y}" width="{_WIDTH}" role="img" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{title}</title>",
        f'<rect width="{_WIDTH}" height="{y}" fill="#fff"/>',
        _label(_WIDTH / 2, 22, title, 'text-anchor="middle" font-size="15" font-weight="bold"'),
        _label(
            _WIDTH / 2, 40, "Longer is faster. Each workload has its own scale.", 'text-anchor="middle" font-size="11"'
        ),
    ]
    return "\n".join([*lines, *shapes, "</svg>\n"])


def _label(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(text)}</text>'
