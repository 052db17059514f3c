"""One handle on a project and all that it keeps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

from evalchef_pipelines.config import Project
from evalchef_pipelines.errors import InputError, damaged_state
from evalchef_pipelines.store import spend_note
from evalchef_pipelines.store.blobs import Blobs
from evalchef_pipelines.store.database import Database, connect, state_address
from evalchef_pipelines.store.history import History
from evalchef_pipelines.store.identity import ID_FILE, identify
from evalchef_pipelines.store.locks import Locks
from evalchef_pipelines.store.migrations import FORMAT, migrate, stored_format
from evalchef_pipelines.store.pool_members import keep_membership
from evalchef_pipelines.store.records import Records
from evalchef_pipelines.store.spaces import in_its_space
from evalchef_pipelines.store.tables import Tables


@dataclass(frozen=True)
class Store:
    project: Project
    now: Callable[[], datetime]
    """The only clock, so that a simulation can replace it."""
    db: Database
    locks: Locks
    records: Records
    history: History
    tables: Tables
    id: str = ""
    """Of the project that owns it."""

    def today(self) -> date:
        return self.now().astimezone(self.project.zone).date()

    def close(self) -> None:
        if self.id and self.db.has_written:
            spend_note.note_totals(self)
        self.db.close()


def open_store(project: Project, clock: Callable[[], datetime] | None = None, *, claim: bool = False) -> Store:
    """Creates the store, or migrates it, as needed. It refuses another project's, unless `claim` takes it."""
    placed = in_its_space(project, claim=claim)
    try:
        return _open(placed, clock, claim)
    except InputError:
        # Two new projects may both have found the database empty. The one that came second gets a space.
        if (again := in_its_space(project, claim=claim)).space == placed.space:
            raise
        return _open(again, clock, claim)


def _open(project: Project, clock: Callable[[], datetime] | None, claim: bool) -> Store:
    store = connect_store(project, clock)
    try:
        found = stored_format(store.db)
        was_used = found == 0 and (_has_results(project) or project.path(ID_FILE).exists())
        if found == 0:
            migrate(store.db, store.locks)
        identity = identify(project, store.db, store.tables.blobs, claim=claim)
        if found < FORMAT:  # only now, so that another project's store is not even migrated
            migrate(store.db, store.locks)
        store = replace(store, project=replace(project, id_salt=identity.salt), id=identity.owner.id)
        was_behind = spend_note.carry_over(store, spend_note.noted_totals(store))
        keep_membership(store)
        if was_used or was_behind:
            spend_note.record_gap(store, "was found deleted" if was_used else "was found replaced by an older copy")
    except BaseException:
        store.db.close()
        raise
    return store


def connect_store(project: Project, clock: Callable[[], datetime] | None = None) -> Store:
    """Whoever's it is, and of whatever format. It is for filling a store with a copy of another."""
    clock = clock or partial(datetime.now, UTC)
    project.state_dir.mkdir(exist_ok=True)
    url, blobs = state_address(project), Blobs(project)
    path = Path(str(url.database))
    # SQLite would take an empty file for a new database.
    if url.get_backend_name() == "sqlite" and path.is_file() and not path.stat().st_size and _has_results(project):
        raise damaged_state(str(path))
    db = connect(url)
    locks = Locks(db)
    return Store(project, clock, db, locks, Records(db), History(db, clock), Tables(db, locks, blobs, clock))


def _has_results(project: Project) -> bool:
    return any((project.state_dir / "tables").glob("*/*")) or any(project.memos_dir.rglob("*.html"))
