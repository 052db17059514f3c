"""`python -m benchmarks.error_rates [section]` rewrites docs/error-rates.md, and exits 1 if a limit is missed."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.error_rates import SECTIONS
from benchmarks.error_rates.figure import Run

PAGE = Path(__file__).parents[2] / "docs/error-rates.md"


def write_rows(section: str, rows: list[str]) -> None:
    lines = PAGE.read_text("utf-8").splitlines()
    old = [at for at, line in enumerate(lines) if line.startswith(f"| {section} |")] or [len(lines)]
    lines[old[0] : old[-1] + 1] = rows
    PAGE.write_text("\n".join(lines) + "\n", encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.error_rates", description=__doc__)
    parser.add_argument("section", nargs="?", choices=list(SECTIONS))
    parser.add_argument("--release", type=Path, metavar="PYTHON", help="one that has release 0.1.0, to measure it too")
    arguments = parser.parse_args()
    chosen = arguments.section
    data = os.environ.get("EVALCHEF_TEST_DATA")
    sections = [chosen] if chosen else list(SECTIONS)
    if "nq301" in sections and not data:
        message = "The nq301 section needs EVALCHEF_TEST_DATA, a folder that holds nq301/systems.csv."
        if chosen:
            parser.error(message)
        print(f"{message} It is left out.", file=sys.stderr)
        sections.remove("nq301")

    print("| Section | What | Limit | Measured |\n| --- | --- | --- | --- |")
    missed = False
    for section in sections:
        rows = []
        for study in SECTIONS[section]:
            for figure in study(Run(full=True, data=Path(data) if data else None, release=arguments.release)):
                rows.append(f"| {section} | {figure.row()} |")
                print(rows[-1], flush=True)
                missed |= not figure.holds()
        write_rows(section, rows)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
