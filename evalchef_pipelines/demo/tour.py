"""Builds the demo's project and takes it through the whole pipeline."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from string import Template
from typing import Any

import polars as pl

from evalchef_pipelines import api
from evalchef_pipelines.comparison.result import Comparison
from evalchef_pipelines.config import CONFIG_FILE
from evalchef_pipelines.demo import agent_traffic, traffic
from evalchef_pipelines.demo.bot import Retriever, load_articles
from evalchef_pipelines.demo.suite import TEMPLATES, add_suite
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.labels.storage import SYNTHETIC, Item
from evalchef_pipelines.scaffold import TEMPLATES as SCAFFOLD

COMPARISON = "model-swap"
_MARK = ".evalchef-demo"


@dataclass(frozen=True)
class Demo:
    folder: Path
    comparison: Comparison
    candidates: list[Comparison]
    memo: Path
    planted: float = traffic.PLANTED_LOSS

    def to_dict(self) -> dict[str, Any]:
        return {
            "project": self.folder,
            "memo": self.memo,
            "planted": -self.planted,
            **self.comparison.to_dict(),
        }

    def lines(self) -> list[str]:
        suite = ", ".join(f"{found.name} {found.decision}" for found in self.candidates)
        return [
            "",
            *([f"On the suite: {suite}.", ""] if suite else []),
            *self.comparison.lines()[:-1],
            "",
            f"The traffic is generated, with a planted loss of {self.planted * 100:g} points.",
            "",
            f"Memo: {self.memo}",
            f"Next: open the memo, or Dagster's UI with `evalchef up --project {self.folder}`.",
        ]


def build_demo(folder: Path, *, with_suite: bool = True) -> pl.DataFrame:
    """Writes the project, in place of an earlier demo there. Gives the bot's log, with the `truth` of each answer."""
    start = _start_project(folder, CONFIG_FILE, traffic.DAYS)
    others = shutil.ignore_patterns("__pycache__", "suite*", "*.toml")
    shutil.copytree(TEMPLATES, folder, dirs_exist_ok=True, ignore=others)
    log = traffic.generate(Retriever(load_articles(folder / "articles.csv")), start)
    traffic.write_log(log, folder / "logs.duckdb")
    if with_suite:
        add_suite(folder)
    api.open(folder).approve_rubric("demo")
    return log


def _start_project(folder: Path, settings: str, days: int) -> date:
    if (folder / _MARK).exists():
        shutil.rmtree(folder)
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder, as in `evalchef demo my-demo`.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).write_text("`evalchef demo` replaces a folder that holds this file.\n", encoding="utf-8")
    for name in ("dagster.yaml", "workspace.yaml"):
        shutil.copyfile(SCAFFOLD / name, folder / name)
    start = datetime.now(UTC).date() - timedelta(days=days)
    written = Template((TEMPLATES / settings).read_text("utf-8")).substitute(start=start)
    (folder / CONFIG_FILE).write_text(written, encoding="utf-8")
    return start


def run_agent_demo(folder: Path, notify: Callable[[str], None]) -> Demo:
    notify(f"Generating {agent_traffic.DAYS} days of a shop agent's calls in {folder}.")
    start = _start_project(folder, "agent.toml", agent_traffic.DAYS)
    traffic.write_log(agent_traffic.generate(start), folder / "logs.duckdb", "calls")
    notify("Putting them together as conversations, and checking each one's tool calls.")
    summary = api.open(folder).run()
    [found] = summary.gate.comparisons
    return Demo(folder, found, [], Path(summary.memos[found.name]), agent_traffic.PLANTED_LOOPS)


def run_demo(folder: Path, notify: Callable[[str], None]) -> Demo:
    notify(f"Generating {traffic.DAYS} days of a support bot's traffic in {folder}.")
    log = build_demo(folder)
    project = api.open(folder)
    notify("Sampling it, asking six candidates the suite's questions, and judging every answer.")
    project.run(groups=["traffic", "suite", "swaps"])
    notify(f"Giving {label_from_truth(project, log)} synthetic labels, then calibrating and deciding.")
    summary = project.run()
    decided = {found.name: found for found in summary.gate.comparisons}
    others = [decided[spec.name] for spec in project.config.comparisons if spec.on == "suite"]
    return Demo(folder, decided[COMPARISON], others, Path(summary.memos[COMPARISON]))


def label_from_truth(project: api.OpenProject, log: pl.DataFrame) -> int:
    """Stands in for the person who would label the week's plan, and then the comparison's until it is decided."""
    is_right = {(question, answer): truth for question, answer, truth in log["question", "answer", "truth"].rows()}

    def label(items: list[Item]) -> int:
        given = [{"label_id": row.label_id, "verdict": is_right[row.input, row.output]} for row in items]
        return project.import_labels(pl.DataFrame(given), labeller=SYNTHETIC).imported.added

    added = label(project.plan_labels())
    while items := project.plan_labels(comparison=COMPARISON):
        added += label(items)
    return added
