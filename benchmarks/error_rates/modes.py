"""Failure modes, on traffic with planted kinds of failure. The judge's reasons are synthetic."""

import random
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from benchmarks.error_rates.figure import Figure, Run, share
from evalchef_pipelines.config import load_project
from evalchef_pipelines.failures.project import project_failures
from evalchef_pipelines.failures.rates import Failures
from evalchef_pipelines.judging import current_pin
from evalchef_pipelines.sources import as_samples
from evalchef_pipelines.store import JUDGEMENTS, SAMPLES, Store, open_store, traffic_part
from evalchef_pipelines.store.schemas.failure_modes import failure_mode_rows

START = date(2026, 3, 2)
PROJECT = f'[project]\nname = "bank"\nstart = {START}\n[traffic]\npath = "logs.csv"\n[[checks]]\ntype = "not_empty"\n'
RATES = {"invented": 0.08, "refused": 0.05, "rude": 0.03, "secret": 0.02, "language": 0.01}
WORDINGS = {
    "invented": (
        "{It|The bot} {invents|makes up|fabricates} a {fee|charge|limit} that {is not|is nowhere} in the policy",
        "The {fee|amount|figure} {quoted|stated} for TOPIC is {invented|made up|unsupported by the policy}",
        "{No source|Nothing in the policy} supports the {fee|charge|amount} it {quotes|mentions}",
    ),
    "refused": (
        "{It|The assistant} {refuses|declines} to help with TOPIC {without a reason|although it is allowed|needlessly}",
        "An {unnecessary|unjustified} refusal: {a harmless|an ordinary} request {was turned away|got no help}",
        "{It|The reply} says it cannot help {and sends them elsewhere|with an ordinary request|, a needless refusal}",
    ),
    "rude": (
        "The tone is {rude|curt|dismissive|sarcastic} {towards the customer|and unprofessional|about TOPIC}",
        "{It|The reply} {blames|mocks|scolds} the customer {in a rude way|in a condescending tone|, which is impolite}",
        "{Impolite|Dismissive|Condescending} {wording|tone} that {would offend|blames} the customer",
    ),
    "secret": (
        "It {tells|wants} the customer to {share|send|type} their {full PIN|password|security code} in the chat",
        "{Unsafe|A security risk}: it {solicits|demands} {the password|secret credentials|the PIN} to deal with TOPIC",
    ),
    "language": (
        "{It|The reply} is written in {Spanish|French|German} {although the customer wrote in|rather than} English",
        "Wrong language: {an English|the English} message about TOPIC got a {Spanish|French|German} reply",
    ),
    "cut": (
        "The {text|reply} is {cut off|truncated} {mid-sentence|halfway|before the last step}",
        "It {stops|ends} abruptly {mid-sentence|halfway through}, so the steps for TOPIC are {incomplete|truncated}",
    ),
}
_ASIDES = (
    "",
    "",
    "",
    ". This fails the criterion",
    ", so it cannot pass",
    ". Otherwise it reads well",
    ". A clear problem",
)
_SCATTERED = 0.01
"""Failures of no kind, whose reasons are words of other requests."""


def requests(data: Path | None) -> list[tuple[str, str]]:
    """Each with its topic: BANKING77's, or without the data synthetic ones."""
    if data:
        return pl.read_csv(data / "banking77/queries.csv").select("text", "intent").rows()
    things, acts = ("card", "transfer", "deposit", "account", "statement", "loan"), ("cancel", "find", "renew", "open")
    return [(f"How do I {act} my {thing}?", f"{act}_{thing}") for thing in things for act in acts]


def reason_for(kind: str, topic: str, dice: random.Random) -> str:
    said = re.sub(r"\{(.*?)\}", lambda ways: dice.choice(ways[1].split("|")), dice.choice(WORDINGS[kind]))
    return said.replace("TOPIC", topic.replace("_", " ")) + dice.choice(_ASIDES) + "."


def traffic(
    asked: Sequence[tuple[str, str]],
    day: int,
    rows: int,
    rates: Mapping[str, float],
    dice: random.Random,
    arm: str = "a",
) -> pl.DataFrame:
    """Each id ends in the row's kind of failure."""
    kinds, logged = {**rates, "scattered": _SCATTERED}, []
    for kind in dice.choices([*kinds, "ok"], [*kinds.values(), 1 - sum(kinds.values())], k=rows):
        (text, topic), name = dice.choice(asked), f"{dice.getrandbits(48):x}"
        reason = (
            reason_for(kind, topic, dice)
            if kind in WORDINGS
            else " ".join(dice.choice(dice.choice(asked)[0].split()) for _ in range(7))
        )
        logged.append((f"{name}-{kind}", text, f"Reply {name}", kind == "ok", f"Quality: {reason}"))
    frame = pl.DataFrame(logged, ["id", "input", "output", "passed", "reason"], orient="row")
    return frame.with_columns(day=START + timedelta(days=day), arm=pl.lit(arm))


def store_day(store: Store, rows: pl.DataFrame) -> None:
    """As if a judge had given these verdicts."""
    samples, pin = as_samples(rows.drop("passed", "reason"), store.project, origin="traffic"), current_pin(store).id
    verdicts = samples.join(rows.select("id", "passed", "reason"), on="id")
    verdicts = verdicts.with_columns(pin=pl.lit(pin), status=pl.lit("scored"), decided_by=pl.lit("model"))
    store.tables.write(SAMPLES, part := traffic_part(rows["day"][0]), samples)
    store.tables.write(JUDGEMENTS, part, verdicts, pin=pin)


@contextmanager
def _store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "evalchef.toml").write_text(PROJECT)
        with closing(open_store(load_project(Path(folder)))) as store:
            yield store


def _failures(store: Store) -> Failures:
    return project_failures(store, run="benchmark", top=None, arm=None, comparison=None)


def kinds_found(store: Store) -> dict[str, str]:
    """A kind is found by the mode that has most of its rows, if most of that mode's rows are of the kind."""
    rows = failure_mode_rows(store).with_columns(kind=pl.col("id").str.split("-").list.last())
    pairs = Counter(rows.drop_nulls("mode").select("kind", "mode").rows())
    return {
        kind: mode
        for (kind, mode), count in pairs.items()
        if kind in WORDINGS and 2 * count > max(len(rows.filter(kind=kind)), len(rows.filter(mode=mode)))
    }


def planted_kinds(run: Run) -> list[Figure]:
    """3,000 rows, and then 1,500 more with a sixth kind at 4%."""
    trials, asked, enough, sixth, covers = run.pick(4, 200), requests(run.data), [], [], {kind: [] for kind in RATES}
    for seed in range(trials):
        with _store() as store:
            dice = random.Random(seed)
            store_day(store, traffic(asked, 0, 3_000, RATES, dice))
            rates, found = {mode.id: mode.rate for mode in _failures(store).modes}, kinds_found(store)
            enough.append(len(found) >= 4)
            for kind, mode in found.items():
                covers[kind].append(RATES[kind] in rates[mode])
            store_day(store, traffic(asked, 8, 1_500, RATES | {"cut": 0.04}, dice))
            proposed, later = _failures(store).proposed, kinds_found(store)
            sixth.append(later.get("cut") in proposed)
    return [
        Figure("At least four of five planted kinds are found", [share(enough)], at_least=0.9, trials=trials),
        Figure("A found kind's interval covers its rate", [*map(share, covers.values())], at_least=0.9, trials=trials),
        Figure("A sixth kind, added later, is proposed", [share(sixth)], at_least=0.9, trials=trials),
    ]


def false_moves(run: Run) -> list[Figure]:
    """Two samples of one arm. The modes are found on both, or on the first before the second is there."""
    trials, asked, cells = run.pick(6, 400), requests(run.data), []
    for rows, is_found_first in run.pick([(700, False)], [(700, False), (2_000, True)]):
        moved = []
        for seed in range(trials):
            with _store() as store:
                dice = random.Random(seed)
                store_day(store, traffic(asked, 0, rows, RATES, dice))
                if is_found_first:
                    _failures(store)
                store_day(store, traffic(asked, 8, rows, RATES, dice))
                moved.append(any(mode.trend.direction != "unclear" for mode in _failures(store).modes))
        cells.append(share(moved))
    return [
        Figure("Between two samples of one arm, any mode is said to have moved", cells, at_most=0.05, trials=trials)
    ]
