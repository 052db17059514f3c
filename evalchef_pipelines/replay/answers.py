"""Keeps a plan's answers in the samples table, and asks for those that it lacks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import polars as pl

from evalchef_pipelines.errors import UnavailableError
from evalchef_pipelines.judging import Progress, Spent
from evalchef_pipelines.model.tool_use import history_turns
from evalchef_pipelines.model.transcript_json import transcript_from_json
from evalchef_pipelines.replay.arms import ArmClient, ArmInput, ArmReply
from evalchef_pipelines.replay.plan import ReplayPlan, Side
from evalchef_pipelines.sources.completion import text_hash
from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, RECORDED_SUITE, SAMPLES, Store

_CASE_COLUMNS = ("item", "input", "reference", "conversation", "slices", "fields", "weight")
_CASES_A_TURN = 100


class ArmUnavailable(UnavailableError):
    def __init__(self, side: Side, message: str) -> None:
        super().__init__(message)
        self.side = side


def current_rows(store: Store, plan: ReplayPlan, side: Side, rows: pl.DataFrame) -> pl.DataFrame:
    """Of rows from the side's part, those that are its answers to the cases as they are now."""
    rows = rows.filter(pl.col("id").str.starts_with(side.id_prefix), arm=side.arm)
    if not side.is_asked:
        # Recorded arms may each word a case in their own way.
        same = ["item"] if side.part == RECORDED_SUITE else ["item", "input"]
        # The last answers of an arm that can no longer be asked were scored against the cases as they then stood.
        same += ["reference", "fields"] * side.part.startswith("suite/arm/")
        return rows.join(plan.cases, on=same, how="semi", nulls_equal=True, maintain_order="left")
    if _stored_versions(store, side) != [side.definition, plan.contexts]:
        return rows.clear()
    return rows.join(plan.cases, on=_CASE_COLUMNS, how="semi", nulls_equal=True, maintain_order="left")


def _stored_versions(store: Store, side: Side) -> list[str | None]:
    """The versions of the arm and of the cases' passages that the stored answers were asked under."""
    notes = [entry.summary.get("asked", {}) for entry in store.tables.entries(SAMPLES, [side.part])]
    return list(notes[0].get(side.id_prefix, [None, None])) if notes else [None, None]


def stored(store: Store, plan: ReplayPlan, side: Side) -> pl.DataFrame:
    return current_rows(store, plan, side, store.tables.read(SAMPLES, [side.part]))


def lacking(cases: pl.DataFrame, repeats: Sequence[int], have: pl.DataFrame) -> pl.DataFrame:
    """Each case with each `repeat` of it that has no row in `have`."""
    wanted = cases.join(pl.Series("repeat", repeats, pl.Int32).to_frame(), how="cross", maintain_order="left_right")
    return wanted.join(have, on=["item", "repeat"], how="anti", maintain_order="left")


def as_cases(rows: pl.DataFrame) -> list[ArmInput]:
    return [
        ArmInput(**row) for row in rows.select(name for name in ArmInput._fields if name in rows.columns).to_dicts()
    ]


def drop_part(store: Store, part: str) -> None:
    for table in (JUDGEMENTS, CRITERIA, SAMPLES):
        for entry in store.tables.entries(table, [part]):
            store.tables.drop(entry)


class Answers:
    """For one run. Close it, to end the arms' processes."""

    def __init__(self, store: Store, plan: ReplayPlan, *, run: str, progress: Progress | None = None) -> None:
        self._store = store
        self._plan = plan
        self._progress = progress
        self._cleanup = ExitStack()
        self._clients = {
            side: self._cleanup.enter_context(closing(ArmClient(store, side.arm, plan.source, run=run)))
            for side in plan.asked
        }
        self._have = {side: stored(store, plan, side) for side in plan.asked}
        for side, rows in self._have.items():
            if len(rows):
                self._clients[side].track_imports()
            answered = plan.cases.join(rows.filter(pl.col("error").is_null()), on="item", how="semi").head(1)
            self._clients[side].answered_before = next(iter(as_cases(answered.with_columns(repeat=0))), None)
        self._is_saved = False
        self._done = self._due = 0

    @property
    def spent(self) -> Spent:
        return sum((client.spent for client in self._clients.values()), Spent())

    def remarks(self) -> list[str]:
        """For each arm that gave no answer to something in this run, the last reason. The table keeps only its kind."""
        faults = {side.arm: client.last_fault for side, client in self._clients.items() if client.last_fault}
        return [f"{arm} gave no answer to some inputs. The last reason: {fault}" for arm, fault in faults.items()]

    def close(self) -> None:
        self._cleanup.close()

    def get(self, cases: pl.DataFrame, repeats: Sequence[int] | None = None) -> bool:
        """Asks for what these cases lack, and stores what came, however it ends. True when the store has changed."""
        repeats = repeats or range(self._plan.repeats)
        due = {side: lacking(cases, repeats, have) for side, have in self._have.items()}
        self._due += sum(map(len, due.values()))
        new: dict[Side, list[dict[str, Any]]] = {side: [] for side in due}
        try:
            for side, rows in _in_turns(cases, due):
                self._ask(side, rows, new[side])
        finally:
            has_changed = any(new.values()) or not self._is_saved
            if has_changed:
                self._save({side: pl.DataFrame(rows, schema=SAMPLES.schema) for side, rows in new.items()})
        return has_changed

    def _ask(self, side: Side, rows: pl.DataFrame, new: list[dict[str, Any]]) -> None:
        cases = rows.to_dicts()

        def keep(number: int, answer: ArmReply) -> None:
            case = cases[number]
            context = case["context"] if answer.context is None else answer.context
            row = case | vars(answer) | {"context": context or None}
            if self._plan.source.unit == "conversation":
                row["is_conversation"] = True
            elif answer.transcript:
                row["history_turns"] = history_turns(transcript_from_json(answer.transcript))
            names = {"origin": self._plan.origin, "id": side.id_prefix + case["item"], "arm": side.arm}
            new.append(row | names | {"time": self._store.now(), "text_hash": text_hash(row)})
            self._done += 1
            if self._progress:
                self._progress(self._done, self._due, f"Asking {side.arm}: ${self.spent.usd:,.4f}")

        try:
            self._clients[side].ask(as_cases(rows), keep)
        except UnavailableError as error:
            raise ArmUnavailable(side, str(error)) from None

    def _save(self, new: dict[Side, pl.DataFrame]) -> None:
        store, plan = self._store, self._plan
        for part in {side.part for side in plan.asked}:
            with store.locks.hold(f"sample/{part}"):
                old = store.tables.read(SAMPLES, [part])
                sides = [side for side in plan.sides if side.part == part]
                for side in filter(new.__contains__, sides):
                    kept = current_rows(store, plan, side, old)
                    fresh = new[side].join(kept, on=["item", "repeat"], how="anti")
                    if _stored_versions(store, side)[0] == side.definition:
                        fresh = _with_first_times(fresh, old)
                    self._have[side] = pl.concat([kept, fresh])
                self._write(part, sides, pl.concat(self._have.get(side, plan.logged) for side in sides), old)
        self._is_saved = True

    def _write(self, part: str, sides: list[Side], rows: pl.DataFrame, old: pl.DataFrame) -> None:
        asked = {side.id_prefix: [side.definition, self._plan.contexts] for side in sides if side.is_asked}
        is_noted = all(_stored_versions(self._store, side) == asked[side.id_prefix] for side in sides if side.is_asked)
        if rows.is_empty():
            drop_part(self._store, part)
        elif not (is_noted and rows.sort(SAMPLES.key).equals(old)):
            arms = {arm: {"source_rows": n, "sampled": n} for arm, n in sorted(rows["arm"].value_counts().rows())}
            summary = {"arms": arms, "asked": asked, "settled": True, "read_at": self._store.now().isoformat()}
            self._store.tables.write(SAMPLES, part, rows, summary=summary)


def _in_turns(cases: pl.DataFrame, due: dict[Side, pl.DataFrame]) -> Iterator[tuple[Side, pl.DataFrame]]:
    """Two arms take turns, so that a change over time falls on both, and a short budget buys whole pairs."""
    if len(due) < 2:
        yield from ((side, rows) for side, rows in due.items() if len(rows))
        return
    turns = cases.select("item", turn=pl.int_range(pl.len()) // _CASES_A_TURN)
    shares = {
        side: rows.join(turns, on="item", maintain_order="left").partition_by("turn", "repeat", as_dict=True)
        for side, rows in due.items()
    }
    for key in sorted({key for share in shares.values() for key in share}):
        yield from ((side, share[key]) for side, share in shares.items() if key in share)


def _with_first_times(rows: pl.DataFrame, old: pl.DataFrame) -> pl.DataFrame:
    """An edit to a case, such as its reference, brings its answer back from the cache. It keeps its first times."""
    key = ["id", "arm", "repeat", "input", "output"]
    joined = rows.join(old.select(*key, measured="latency_ms", made="time"), on=key, how="left", maintain_order="left")
    made = pl.when(pl.col("latency_ms").is_null()).then("made")
    first = joined.with_columns(pl.coalesce("latency_ms", "measured"), time=pl.coalesce(made, "time"))
    return first.drop("measured", "made")
