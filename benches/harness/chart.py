"""A dot for each case's ratio: a line for each workload of one family, or for each of several families."""

from pathlib import Path
from statistics import geometric_mean

from .results import DEVICE, MEASURES, Contest


def draw(contests: list[Contest], device: str, path: Path) -> None:
    """Draws nothing where no case has both sides."""
    if not (contests := [contest for contest in contests if contest.ratio(DEVICE)]):
        return
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import FixedLocator

    contests.sort(key=lambda contest: contest.ratio(DEVICE) or 0, reverse=True)
    one_family = len({contest.case.family for contest in contests}) == 1
    names = [contest.case.workload if one_family else contest.case.family for contest in contests]
    figure = Figure(figsize=(9, 1.4 + 0.21 * len(set(names))), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2, sharex=True, sharey=True), MEASURES, strict=True):
        values = [ratio for contest in contests if (ratio := contest.ratio(measure))]
        colours = ["#1f77b4" if value >= 1 else "#d95f02" for value in values]
        axes.scatter(values, names, c=colours, s=28, alpha=0.8, linewidths=0, zorder=3)
        axes.axvline(1, color="0.2", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(FixedLocator([4.0**power for power in range(-8, 9)]))
        axes.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}×" if ratio >= 1 else f"1/{1 / ratio:g}")
        axes.set_ylim(len(set(names)) - 0.3, -0.7)
        axes.tick_params(axis="x", labelsize=8)
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(f"{measure.capitalize()}: {geometric_mean(values):.2f}× (geometric mean)", loc="left", size=11)
    figure.supxlabel(f"Speed of gpu-fuse over the best peer; a dot for each case. {device}", size=10)
    # Without a date or random ids, the same rows give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
