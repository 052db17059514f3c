"""The judge's bill on real text, beside judging every sampled row with a plain call at list price.

    EVALCHEF_TEST_DATA=DIR python -m benchmarks.dollars

DIR holds `nq301/systems.csv`: twelve systems' answers to 301 questions, with GPT-4's verdicts (Kamalloo and others,
2023). A loopback provider gives those verdicts at $1 and $2 a million tokens, and half of that in a batch. Like
OpenAI, it reads a repeated prefix from its prompt cache, at a tenth of the price, only from 1,024 tokens on.
Each saving is turned on in addition to those before it. Decisions take the judge's word, so that no label is needed.
"""

import os
import random
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, time
from pathlib import Path

import polars as pl

from evalchef_pipelines import api
from evalchef_pipelines.comparison import Comparison
from evalchef_pipelines.decisions.gate import read_gate
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.ladder import adopt, project_rows, try_rung
from evalchef_pipelines.llm import collect_batches, open_batches
from evalchef_pipelines.store import Store
from tests.monitoring.world import RUBRIC, World, judged_by
from tests.support.provider import INPUT_PRICE, OUTPUT_PRICE, Call, Provider, Reply, verdict

BEFORE, AFTER, SWAP_DAY, DAYS = "text-davinci-003_zeroshot", "DPR", 14, 28
MIGRATIONS = (("FiD-KD", "DPR"), ("FiD-KD", "GAR-plus_FiD"))
CHECKS = '[[checks]]\ntype = "forbidden_text"\nvalues = ["unknown"]\nignore_case = true\n'
SAVINGS = ("the cache", "checks", "the prompt cache", "a first tier", "batches")
_LEAST_CACHED_TOKENS = 1_024


class RecordedJudge:
    def __init__(self, answers: pl.DataFrame) -> None:
        self._verdicts = {
            (asked, said.strip()): bool(passed)
            for asked, said, passed in answers["input", "output", "judge_gpt4"].rows()
        }
        self.list_price: dict[tuple[str, str], float] = {}
        self.has_prompt_cache = False

    def __call__(self, call: Call) -> Reply:
        texts = {name: text for name, _, text in re.findall(r"<(\w+)-(\w+)>\n(.*?)\n</\1-\2>", call.prompt, re.DOTALL)}
        key = texts["input"], texts["output"].strip()
        reply = verdict(Correctness=self._verdicts[key])
        read, written, prefix = len(call.text) // 4 + 1, len(reply) // 4 + 1, (len(call.text) - len(call.prompt)) // 4
        self.list_price[key] = (read * INPUT_PRICE + written * OUTPUT_PRICE) / 1e6
        cached = prefix if self.has_prompt_cache and prefix >= _LEAST_CACHED_TOKENS else 0
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return Reply(reply, usage=usage | {"prompt_tokens_details": {"cached_tokens": cached}})

    def plain_bill(self, rows: pl.DataFrame) -> float:
        return sum(self.list_price[asked, said.strip()] for asked, said in rows["input", "output"].rows())


def bill_of(store: Store) -> float:
    with store.db.read() as connection:
        return float(connection.exec_driver_sql("SELECT sum(nanos) FROM spend").scalar_one()) / 1e9


def outcome(found: Comparison) -> str:
    return f"{found.decision}, {found.difference.estimate * 100:+.1f}" if found.difference else found.decision


def traffic(answers: pl.DataFrame, rows_a_day: int | None) -> pl.DataFrame:
    """Questions drawn at random, so that they recur. Without `rows_a_day`, each system is asked each question once."""
    frames, dice = [], random.Random(0)
    for system, first in ((BEFORE, 0), (AFTER, SWAP_DAY)):
        own = answers.filter(system=system)
        picks = (
            dice.choices(range(len(own)), k=rows_a_day * SWAP_DAY)
            if rows_a_day
            else dice.sample(range(len(own)), len(own))
        )
        frames.append(own[picks].with_columns(day=first + pl.int_range(pl.len()) % SWAP_DAY))
    return pl.concat(frames)


def monitor(judge: RecordedJudge, rows: pl.DataFrame, savings: tuple[str, ...]) -> tuple[float, str]:
    judge.has_prompt_cache = "the prompt cache" in savings
    with tempfile.TemporaryDirectory() as folder, Provider(judge) as provider:
        model = provider.toml(cache_read_usd_per_million=INPUT_PRICE / 10)
        model += f'[judge]\nmodel = "openai/judge"\nbatch = {str("batches" in savings).lower()}\n'
        monitoring = f'[monitoring]\nevidence = "judge"\nwindow_days = {SWAP_DAY}'
        world = World(
            Path(folder, "project"), checks=CHECKS * ("checks" in savings), monitoring=monitoring, judge=model
        )
        world.rows = [
            {"id": str(number), "time": datetime.combine(world.day(row["day"]), time(12), UTC), "arm": row["system"]}
            | {name: row[name] for name in ("input", "output", "reference")}
            | {"topic": "trivia"}
            for number, row in enumerate(rows.iter_rows(named=True))
        ]
        world.write_log()
        remark = ""
        for day in range(7, DAYS + 1, 7):
            world.settle(day)
            while open_batches(world.store):
                provider.finish_batches()
                collect_batches(world.store)
                world.settle()
            if day == 7 and "a first tier" in savings:
                remark = "; no tier met its bound"
                with suppress(InputError):
                    adopt(world.store, try_rung(world.store, project_rows(world.store), "words", bound=0.95, audit=0.1))
                    remark = ""
                    settings = (world.root / "evalchef.toml").read_text()
                    world.edit(judge=model + "".join(re.findall(r"^first_tier = .*\n", settings, re.MULTILINE)))
        with closing(world):
            assert not world.faults, world.faults
            return bill_of(world.store), outcome(read_gate(world.store).comparisons[0]) + remark


def migrate(judge: RecordedJudge, rows: pl.DataFrame, arms: tuple[str, str], *, saving: bool) -> tuple[float, str]:
    on = str(saving).lower()
    with tempfile.TemporaryDirectory() as folder, Provider(judge) as provider:
        rows.select("input", "output", "reference", item="item_id", arm="system").write_csv(Path(folder, "cases.csv"))
        Path(folder, "rubric.md").write_text(RUBRIC)
        Path(folder, "evalchef.toml").write_text(
            f'[project]\nname = "migration"\n[suite]\npath = "cases.csv"\n{judged_by(provider)}rubric = "rubric.md"\n'
            f'batch = {on}\n[[comparisons]]\nname = "migration"\non = "suite"\nbaseline = "{arms[0]}"\n'
            f'candidate = "{arms[1]}"\nevidence = "judge"\nearly_stop = {on}\n'
        )
        project = api.open(folder)
        project.approve_rubric()
        summary = project.run(check=False)
        while any(batch["status"] == "in_progress" for batch in provider.batches.values()):
            provider.finish_batches()
            summary = project.run(check=False)
        found = summary.gate.comparisons[0]
        return provider.usd, f"{outcome(found)}, on {found.n} cases"


def measure(answers: pl.DataFrame) -> Iterator[tuple[str, str, float, float, str]]:
    judge = RecordedJudge(answers)
    for title, rows_a_day in (("Four weeks, 100 rows a day", 100), ("Four weeks, no question twice for an arm", None)):
        rows = traffic(answers, rows_a_day)
        for count, saving in enumerate(SAVINGS, 1):
            usd, decision = monitor(judge, rows, SAVINGS[:count])
            yield title, saving, usd, judge.plain_bill(rows), decision
    for arms in MIGRATIONS:
        rows = answers.filter(pl.col("system").is_in(arms)).filter(pl.len().over("item_id") == 2)
        for saving in (False, True):
            usd, decision = migrate(judge, rows, arms, saving=saving)
            yield (
                " to ".join(arms),
                "early stop, batches" if saving else "the cache",
                usd,
                judge.plain_bill(rows),
                decision,
            )


def main() -> None:
    answers = pl.read_csv(Path(os.environ["EVALCHEF_TEST_DATA"], "nq301/systems.csv")).drop_nulls(
        ["judge_gpt4", "output"]
    )
    print("| Work | With | Bill | Plain calls | Ratio | Decision, in points |\n| --- | --- | --- | --- | --- | --- |")
    for work, saving, usd, plain, decision in measure(answers):
        print(f"| {work} | {saving} | ${usd:.4f} | ${plain:.4f} | {usd / plain:.2f}× | {decision} |", flush=True)


if __name__ == "__main__":
    main()
