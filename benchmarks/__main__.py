"""Runs the speed and money benchmarks, and writes their rows into docs/benchmarks.md.

`python -m benchmarks comparing sampling` runs only those, and keeps the other rows.
"""

import subprocess
import sys
from pathlib import Path

NAMES = (
    "commands",
    "installing",
    "judging",
    "spend_cap",
    "comparing",
    "coverage",
    "sampling",
    "conversations",
    "explore",
    "workers",
)
PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
HEADER = "| Work | Ours | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |\n"


def write_rows(name: str, printed: str) -> None:
    before, _, rest = PAGE.read_text("utf-8").partition(HEADER)
    table, _, after = rest.partition("\n\n")
    rows = {other: [row for row in table.splitlines() if f"<!--{other}-->" in row] for other in NAMES}
    rows[name] = [f"| <!--{name}-->{row[2:]}" for row in printed.partition(HEADER)[2].splitlines()]
    lines = "".join(f"{row}\n" for own in rows.values() for row in own)
    PAGE.write_text(f"{before}{HEADER}{lines}\n{after}", encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        if name not in NAMES:
            sys.exit(f"There is no benchmark {name}. There are: {', '.join(NAMES)}.")
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        print(printed, flush=True)
        write_rows(name, printed)
