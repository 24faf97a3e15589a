"""Prints the tables again from saved rows, draws their chart, or puts both in a page of the docs."""

import argparse
import re
from pathlib import Path

from harness import chart, selection, table
from harness.page import SECTION, families
from harness.results import Results, against


def fill_page(page: Path, results: Results) -> list[str]:
    """Rewrites the sections of the families that `results` has, draws their charts, and returns those families."""
    measured, filled = results.families(), []

    def refill(match: re.Match[str]) -> str:
        opening, family, picture, closing = match.groups()
        if family not in measured:
            return match[0]
        filled.append(family)
        chart.draw(measured[family], results.machine.get("device", ""), page.with_name(picture))
        return f"{opening}\n{table.section(measured[family], results, picture)}\n\n{closing}"

    page.write_text(SECTION.sub(refill, page.read_text(encoding="utf-8")), encoding="utf-8")
    return filled


def draw_overview(page: Path) -> None:
    """Draws all the families of `page` in one chart beside it, from its tables, so that none needs saved rows."""
    if not (stated := families(page.read_text(encoding="utf-8"))):
        raise SystemExit(f"{page} has no table of cases")
    chart.draw_overview(stated, page.with_suffix(".families.svg"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows", type=Path, nargs="*", help="files of rows; a later file's rows replace an earlier one's"
    )
    selection.add_options(parser, "all")
    parser.add_argument("--peers", type=selection.names, help="compare with these peers only")
    parser.add_argument("--chart", type=Path, help="where to draw the chart (.svg or .png)")
    parser.add_argument("--page", type=Path, help="a page whose marked sections to fill, as docs/benchmarks.md")
    parser.add_argument("--overview", type=Path, metavar="PAGE", help="draw PAGE's tables as one chart, with no rows")
    options = parser.parse_args()
    if bool(options.rows) == bool(options.overview):
        parser.error("give either files of rows or --overview")
    if options.overview:
        return draw_overview(options.overview)
    results = Results.read(options.rows)
    contests = [results.contests[case] for case in selection.choose(list(results.contests), options.only, options.skip)]
    contests = against(contests, options.peers) if options.peers else contests
    results.contests = {contest.case: contest for contest in contests}
    if options.chart:
        chart.draw(contests, results.machine.get("device", ""), options.chart)
    if not options.page:
        print(table.everything(results))
    elif filled := fill_page(options.page, results):
        print(f"filled the sections for {', '.join(filled)}")
        draw_overview(options.page)
    else:
        raise SystemExit(f"{options.page} has no section for {', '.join(results.families())}")


if __name__ == "__main__":
    main()
