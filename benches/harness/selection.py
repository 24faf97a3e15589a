"""Choosing cases on the command line."""

import argparse

from .case import Case


def names(text: str) -> list[str]:
    return text.split(",")


def add_options(parser: argparse.ArgumentParser, default: str) -> None:
    kinds = "families, workloads or FAMILY.WORKLOAD, separated by commas"
    parser.add_argument("--only", type=names, default=[], metavar="A,B", help=f"{kinds} (default: {default})")
    parser.add_argument("--skip", type=names, default=[], metavar="A,B", help="those to leave out")


def choose(cases: list[Case], only: list[str], skip: list[str]) -> list[Case]:
    """An empty `only` chooses all. A name that matches nothing ends the program."""

    def names_of(case: Case) -> set[str]:
        return {case.family, case.workload, f"{case.family}.{case.workload}"}

    if unknown := set(only + skip).difference(*map(names_of, cases)):
        families = ", ".join(dict.fromkeys(case.family for case in cases))
        raise SystemExit(f"no family or workload is called {', '.join(sorted(unknown))}; the families are {families}")
    chosen = [case for case in cases if not only or names_of(case) & set(only)]
    if not (chosen := [case for case in chosen if not names_of(case) & set(skip)]):
        raise SystemExit("no case is left to choose")
    return chosen
