"""The latest memo of each comparison and report, and whether its decision still holds."""

from dataclasses import dataclass
from pathlib import Path

from evalchef_pipelines.comparison import comparisons_of
from evalchef_pipelines.comparison.register import find_decision
from evalchef_pipelines.decisions.candidates import is_decided, write_decision_memo
from evalchef_pipelines.decisions.gate import current_decision
from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.languages import speaking
from evalchef_pipelines.memo import Memo, list_memos
from evalchef_pipelines.memo.document import Notice
from evalchef_pipelines.memo.page import block_html
from evalchef_pipelines.memo.register import REPORTS
from evalchef_pipelines.monitoring.drift import all_alarms, open_alarms
from evalchef_pipelines.store import Store


@dataclass(frozen=True)
class CurrentMemo:
    name: str
    decision: str
    title: str
    written_at: str
    html: Path
    markdown: Path
    snapshot: str
    out_of_date: str | None
    """Why `gate` no longer gives this decision. A stale PASS must not be pasted into a pull request."""


def current_memos(store: Store, name: str | None) -> list[CurrentMemo]:
    """Comparisons first, then reports; the newest first. A comparison's memo is of its stored decision."""
    specs = comparisons_of(store)
    comparisons = [*dict.fromkeys(spec.name if name == spec.name else spec.written_name for spec in specs)]
    for each in comparisons:
        if name == each or (name is None and is_decided(store, each)):
            write_decision_memo(store, each)
    current = [each for each in list_memos(store) if each.is_current]
    wanted = [each for each in current if name in (None, each.name)]
    if wanted:
        wanted.sort(key=lambda each: each.name not in comparisons)
        return [_described(store, each) for each in (wanted if name is None else wanted[:1])]
    if name is None:
        first = "Run" if comparisons else "Add [[comparisons]] to evalchef.toml, then run"
        raise InputError(f"There is no memo yet. {first} `evalchef run`.")
    known = dict.fromkeys([*comparisons, *(each.name for each in current)])
    raise InputError(f'There is no memo "{name}". {suggest(name, known, "Memos")}')


def _described(store: Store, memo: Memo) -> CurrentMemo:
    paths, why = memo.paths(store), _why_out_of_date(store, memo.name)
    return CurrentMemo(
        memo.name, memo.verdict, memo.title, memo.written_at, paths.html, paths.markdown, memo.snapshot, why
    )


def marked_page(store: Store, memo: Memo) -> bytes:
    """The file itself never changes, so that `verify` can check it."""
    page = memo.paths(store).html.read_bytes()
    why = _why_out_of_date(store, memo.name) if memo.is_current else "A later memo has taken its place."
    with speaking(store.project.config.project.language):
        notice = block_html(Notice("This memo has been overtaken", why or ""))
    return page.replace(b"<main>", f"<main>{notice}".encode(), 1) if why else page


def _why_out_of_date(store: Store, name: str) -> str | None:
    if name.startswith("weekly-") and any(
        one.stem > f"{REPORTS}/{name}" for one in list_memos(store) if one.stem.startswith(f"{REPORTS}/weekly-")
    ):
        return "There is a later weekly memo."
    if name in {alarm.name for alarm in all_alarms(store)} - {alarm.name for alarm in open_alarms(store)}:
        return "Its alarm has been closed."
    for spec in comparisons_of(store):
        stored = find_decision(store, spec.name) if name in (spec.name, spec.written_name) else None
        if stored and (now := current_decision(store, spec)) != stored:
            return now.reasons[0]
    return None
