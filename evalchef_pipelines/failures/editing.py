"""What people do to the modes: rename, merge and drop them, one at a time or in a sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from evalchef_pipelines.errors import InputError, suggest
from evalchef_pipelines.failures.asking import LONGEST_NAME
from evalchef_pipelines.failures.sorting import LOCK
from evalchef_pipelines.llm.questions import one_line
from evalchef_pipelines.sources.files import Columns, read_table, write_sheet
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.schemas.failure_modes import MODE_LIST, MODE_LIST_NAME, FailureMode, mode_list

LONGEST_TEST = 300


@dataclass(frozen=True)
class ModeEdit:
    """A text that is None stays as it is. With neither `merge_into` nor `drop`, the mode stands by itself again."""

    mode: str
    name: str | None = None
    description: str | None = None
    merge_into: str | None = None
    drop: bool = False


def find_mode(modes: Sequence[FailureMode], given: str) -> FailureMode:
    """By its id or its name."""
    key = one_line(given).casefold()
    found = [mode for mode in modes if mode.id == key] or [mode for mode in modes if mode.name.casefold() == key]
    if not found:
        known = suggest(given, [mode.id for mode in modes], "Modes") if modes else "`evalchef failures` finds them."
        raise InputError(f'There is no failure mode "{given}". {known}')
    return found[-1]


def edit_modes(store: Store, edits: Sequence[ModeEdit]) -> list[FailureMode]:
    """All or none. Gives those that changed."""
    with store.locks.hold(LOCK):
        known = mode_list(store)
        modes = {mode.id: mode for mode in known.modes}
        for edit in edits:
            mode = modes[find_mode(known.modes, edit.mode).id]
            name, test = one_line(edit.name or "") or mode.name, one_line(edit.description or "") or mode.description
            if len(name) > LONGEST_NAME or len(test) > LONGEST_TEST:
                raise InputError(
                    f"{mode.id}: a name has at most {LONGEST_NAME} characters, and a test {LONGEST_TEST}. Shorten it."
                )
            into = find_mode(known.modes, edit.merge_into).id if edit.merge_into else None
            modes[mode.id] = replace(mode, name=name, description=test, merged_into=into, is_dropped=edit.drop)
        edited = [replace(mode, merged_into=_merged_into(mode, modes)) for mode in modes.values()]
        changed = [mode for mode in edited if mode not in known.modes]
        touched = {name for mode in changed for name in (mode.id, mode.merged_into)}
        kept = tuple(replace(mode, is_edited=mode.is_edited or mode.id in touched) for mode in edited)
        store.records.put(MODE_LIST, MODE_LIST_NAME, replace(known, modes=kept))
    for mode in changed:
        change = "dropped" if mode.is_dropped else f"merged into {mode.merged_into}" if mode.merged_into else "edited"
        store.history.add("failure_mode", mode.id, change=change)
    return changed


def _merged_into(mode: FailureMode, modes: dict[str, FailureMode]) -> str | None:
    """The end of its chain of merges."""
    chain = [mode.id]
    while into := modes[chain[-1]].merged_into:
        if into in chain:
            raise InputError(f"{' and '.join(chain)} would be merged in a circle. Keep one of them as it is.")
        chain.append(into)
    return chain[-1] if chain[1:] else None


def keep_modes(store: Store) -> None:
    """Once a sheet or a rubric names the modes, they are never fitted again, which could merge or replace them."""
    with store.locks.hold(LOCK):
        known = mode_list(store)
        kept = tuple(replace(mode, is_edited=True) for mode in known.modes)
        store.records.put(MODE_LIST, MODE_LIST_NAME, replace(known, modes=kept))


def write_modes(store: Store, path: Path) -> None:
    keep_modes(store)
    rows = [
        (mode.id, mode.name, mode.description, mode.merged_into, "yes" if mode.is_dropped else None)
        for mode in mode_list(store).modes
    ]
    names = dict.fromkeys(("id", "name", "description", "merge_into", "drop"), pl.String)
    write_sheet(pl.DataFrame(rows, names, orient="row"), path, choices={"drop": ["yes", "no"]})


def read_edits(path: Path) -> list[ModeEdit]:
    """From a sheet of `write_modes`. A mode whose row was deleted stays as it is."""
    table = Columns(read_table(path, numbered=True), path)
    texts = (table.text(name) for name in ("id", "name", "description", "merge_into"))
    rows = [row for row in zip(*texts, table.verdicts("drop"), strict=True) if any(row)]
    if not all(row[0] for row in rows):
        raise InputError(f"{path} has a row with no id. A sheet can change modes, and cannot add one.")
    return [ModeEdit(mode, name, test, into, bool(drop)) for mode, name, test, into, drop in rows]
