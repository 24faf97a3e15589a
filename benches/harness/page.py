"""The results that a page of the docs states. The overview chart is drawn from them, so the two cannot disagree."""

import re
from dataclasses import dataclass

from .results import MEASURES
from .table import HEADINGS

# The text between `<!-- FAMILY: CHART -->` and `<!-- end -->` is the report's to replace.
SECTION = re.compile(r"(<!-- (\w+): (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
# A row of the table of means before tuning: the family, its number of cases and its mean in device time.
UNTUNED = re.compile(r"^\| `(\w+)` \| \d+ \| ([\d.]+)× \|", re.MULTILINE)
RATIO_COLUMNS = dict(zip(MEASURES, (i for i, heading in enumerate(HEADINGS) if heading == "Ratio"), strict=True))


@dataclass
class Family:
    """A family's ratios in each measure, and its mean in device time before any tuning, where that is known."""

    name: str
    ratios: dict[str, list[float]]
    untuned: float | None


def ratios(section: str) -> dict[str, list[float]]:
    """The ratios in a section's table of cases. A case that was not compared has none."""
    table = section.partition(f"\n| {HEADINGS[0]} |")[2].partition("\n\n")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines()[2:]]
    return {measure: [float(row[i]) for row in rows if row[i]] for measure, i in RATIO_COLUMNS.items()}


def families(text: str) -> list[Family]:
    """The families that have a compared case, in the page's order."""
    untuned = {name: float(mean) for name, mean in UNTUNED.findall(text)}
    found = [Family(match[2], ratios(match[0]), untuned.get(match[2])) for match in SECTION.finditer(text)]
    return [family for family in found if all(family.ratios.values())]
