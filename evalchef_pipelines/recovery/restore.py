"""Puts a backup in the place of a project's state, tables and files. Money that was spent since stays spent."""

import filecmp
import tempfile
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from evalchef_pipelines.config import CONFIG_FILE, Project, load_project
from evalchef_pipelines.config.loading import write_file
from evalchef_pipelines.errors import InputError, StorageError
from evalchef_pipelines.memo import list_memos
from evalchef_pipelines.recovery.archive import PROJECT, STATE, TABLES, Manifest, refusal, stays_inside, unpack
from evalchef_pipelines.recovery.backup import MOST_FILE_BYTES, back_up
from evalchef_pipelines.serialising import JsonModel
from evalchef_pipelines.sources.paths import find_files
from evalchef_pipelines.store import Store, open_store, spend_note
from evalchef_pipelines.store.blobs import Blobs
from evalchef_pipelines.store.database import Database, sqlite_at, state_address
from evalchef_pipelines.store.identity import IDENTITY, IDENTITY_NAME, is_shared, owner_of_tables
from evalchef_pipelines.store.locks import Locks
from evalchef_pipelines.store.migrations import migrate
from evalchef_pipelines.store.moving import copy_rows
from evalchef_pipelines.store.spaces import in_its_space
from evalchef_pipelines.store.sql import money
from evalchef_pipelines.store.sql.core import files, metadata, records
from evalchef_pipelines.store.sql.labels import labels
from evalchef_pipelines.store.store import connect_store

_LEDGER = (money.spend, money.spend_totals, money.holds, money.replies, money.model_versions)
_OF_THE_LEDGER = records.c.kind.in_(["batch", "billing", "budget_zone"])
_UNCHANGED = "Nothing was changed."
_FORCE = "--force, which first backs up what is here."
_FILES_NAMED = 10


@dataclass(frozen=True)
class Restored(JsonModel):
    folder: Path
    taken_at: datetime
    labels: int
    replaced: Path | None
    """A backup of what was there before."""
    warnings: list[str] = field(default_factory=list)


def restore(file: Path, folder: Path, *, force: bool = False) -> Restored:
    (folder / ".evalchef").mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="restore-", dir=folder / ".evalchef") as scratch:
            unpacked = Path(scratch)
            manifest = unpack(file, unpacked)
            project, warnings = _destination(folder, unpacked / PROJECT)
            project = in_its_space(project, claim=force)
            _require_same_project(project, manifest, force)
            warnings += _spare_live_files(project, unpacked / PROJECT)
            if older := _would_overwrite(folder, unpacked / PROJECT):
                warnings.append(
                    f"These files had changed since the backup, and were replaced: {_listed(older, folder)}."
                )
            with closing(_saved_state(file, unpacked / STATE)) as saved:
                with closing(_live_store(project, warnings)) as live:
                    replaced = _put_back(live, saved, manifest, unpacked, force)
                label_count = _count(saved, labels)
    finally:
        with suppress(OSError):
            (folder / ".evalchef").rmdir()  # only if it is empty, after a refusal
    with closing(open_store(load_project(folder), claim=True)) as store:
        spend_note.record_gap(store, f"was restored from a backup of {manifest.taken_at:%Y-%m-%d %H:%M} UTC")
        store.history.add("restore", file.name, taken_at=manifest.taken_at.isoformat())
        return Restored(folder, manifest.taken_at, label_count, replaced, warnings + spend_note.gap_warnings(store))


def _destination(folder: Path, saved_files: Path) -> tuple[Project, list[str]]:
    """The backup's settings, unless the folder's own name other storage. Those are then kept."""
    saved = replace(load_project(saved_files), root=folder)
    try:
        own = load_project(folder)
    except InputError:
        return saved, []
    if all(
        getattr(own.config.project, key) == getattr(saved.config.project, key) for key in ("state_url", "tables_url")
    ):
        return own, []
    (saved_files / CONFIG_FILE).unlink()
    return own, [f"This folder's {CONFIG_FILE} was kept, since it names another state_url or tables_url."]


def _require_same_project(project: Project, manifest: Manifest, force: bool) -> None:
    """It asks the tables and not the state, which may be damaged, and must not be set aside before a refusal."""
    blobs, name = Blobs(project), project.config.project.name
    owner = owner_of_tables(blobs)
    if owner and owner.id == manifest.project_id:
        return
    if owner and is_shared(project, blobs.root if blobs.is_local else None):
        raise _another_projects("tables_url")
    if name != manifest.project and not force:
        raise InputError(
            f'This is a backup of "{manifest.project}", and here is "{name}". {_UNCHANGED} '
            f"Restore into an empty folder, or add {_FORCE}"
        )


def _another_projects(setting: str) -> InputError:
    return InputError(f"The store at [project] {setting} is another project's. {_UNCHANGED} Name an empty one.")


def _spare_live_files(project: Project, saved_files: Path) -> list[str]:
    """Drops the saved copies of what the app itself writes, and of what no backup could hold before it is replaced."""
    config, of_the_app, databases = project.config, set[Path](), set[str]()
    if config.traffic and config.traffic.path:
        with suppress(InputError):
            of_the_app = {path.resolve() for path in find_files(project, config.traffic.path)}
    for source in (config.traffic, config.suite):
        url = source.url.get_secret_value() if source and source.url else ""
        if (name := url.partition(":///")[2].partition("?")[0]) and project.path(name).is_file():
            databases.add(str(project.path(name).resolve()))
    # An older log beside a newer database would corrupt it.
    of_the_app |= {Path(name + end) for name in databases for end in ("", "-wal", "-shm", "-journal", ".wal")}
    differing, kept = set(_would_overwrite(project.root, saved_files)), []
    for saved, target in _project_files(project.root, saved_files):
        if target.resolve() in of_the_app or (target in differing and target.stat().st_size > MOST_FILE_BYTES):
            saved.unlink()
            kept += [target] * (target in differing)
    names = _listed(kept, project.root)
    return [f"These sources or large files were left as they are, and differ from the backup's: {names}."] * bool(kept)


def _listed(paths: list[Path], root: Path) -> str:
    names = ", ".join(str(path.relative_to(root)) for path in paths[:_FILES_NAMED])
    return f"{names} and {len(paths) - _FILES_NAMED:,} more" if len(paths) > _FILES_NAMED else names


def _saved_state(file: Path, path: Path) -> Database:
    try:
        db = sqlite_at(path)
        db.check()
    except StorageError:
        raise refusal(file, "its state.db is damaged") from None
    migrate(db, Locks(db))
    with db.read() as connection:
        if not all(map(stays_inside, connection.scalars(sa.select(files.c.path)))):
            raise refusal(file, "it is unsafe, since its index names a file outside the tables")
    return db


def _live_store(project: Project, warnings: list[str]) -> Store:
    """A state.db that is damaged is set aside, with its log, which SQLite would otherwise replay on the new one."""
    address = state_address(project)
    path = Path(str(address.database))
    if address.get_backend_name() == "sqlite" and not is_shared(project, path):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        store = connect_store(project)
        with closing(store):
            store.db.check()
    except StorageError as error:
        if not error.is_damage or not path.is_file():
            raise
        aside = path.with_name(f"{path.name}.damaged-{uuid.uuid4().hex[:8]}")
        for end in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                Path(f"{path}{end}").rename(f"{aside}{end}")
        warnings.append(f"The damaged {path.name} is kept as {aside}. Any newer labels in it could not be read.")
        store = connect_store(project)
    migrate(store.db, store.locks)
    return store


def _put_back(live: Store, saved: Database, manifest: Manifest, unpacked: Path, force: bool) -> Path | None:
    project, blobs = live.project, live.tables.blobs
    identity = live.records.get(IDENTITY, IDENTITY_NAME)
    live = replace(live, id=identity.owner.id if identity else "")
    is_used = any(_count(live.db, table) for table in (files, labels, money.spend))
    _require_harmless(live, saved, manifest, is_used, force)
    replaced = None
    if is_used or (project.path(CONFIG_FILE).exists() and _would_overwrite(project.root, unpacked / PROJECT)):
        if not project.path(CONFIG_FILE).exists():  # an empty folder, whose backup names a store that is in use
            write_file(project.path(CONFIG_FILE), (unpacked / PROJECT / CONFIG_FILE).read_bytes())
        name = f"before-restore-{live.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}.zip"
        replaced = back_up(live, project.state_dir / name).file
    elif not force and (differing := _would_overwrite(project.root, unpacked / PROJECT)):
        raise InputError(f"{differing[0]} would be overwritten. {_UNCHANGED} Name an empty folder, or add --force.")

    with saved.read() as connection:
        indexed = set(connection.scalars(sa.select(files.c.path)))
    kept = {name.removeprefix(TABLES) for name in manifest.members if name.startswith(TABLES)}
    kept = {path for path in kept if path in indexed or path.startswith("memos/")}
    # Files first: until the one transaction below, the store is still the earlier one, and whole.
    for path in kept:
        blobs.write(path, (unpacked / TABLES / path).read_bytes())
    memos, totals = list_memos(live), spend_note.latest_totals(live)
    obsolete = {entry.path for entry in live.tables.index()} - kept - indexed
    obsolete |= {f"memos/{copy}" for memo in memos for copy in (memo.snapshot, memo.html, memo.markdown)} - kept
    _replace_rows(live.db, saved, is_same_project=live.id == manifest.project_id)
    spend_note.carry_over(live, totals)
    for path in obsolete:
        blobs.remove(path)
    for memo in memos:
        for page in memo.files(live):
            page.unlink(missing_ok=True)
    for source, target in _project_files(project.root, unpacked / PROJECT):
        write_file(target, source.read_bytes())
        target.chmod(source.stat().st_mode)
    return replaced


def _require_harmless(live: Store, saved: Database, manifest: Manifest, is_used: bool, force: bool) -> None:
    if live.locks.any_is_held():
        raise InputError(f"A run is under way. {_UNCHANGED} Let it end and stop `evalchef up`, then restore.")
    is_elsewhere = is_shared(live.project, live.db.path)
    if is_used and is_elsewhere and live.id not in ("", manifest.project_id):
        raise _another_projects("state_url")
    if not force and (newer := len(_verdicts(live.db) - _verdicts(saved))):
        place = "a folder whose evalchef.toml names empty storage" if is_elsewhere else "an empty folder"
        raise InputError(
            f"{newer:,} labels were given or changed after this backup, and would be lost. {_UNCHANGED} "
            f"Restore into {place}, or add {_FORCE}"
        )


def _replace_rows(live: Database, saved: Database, *, is_same_project: bool) -> None:
    """A live ledger that has gone on from the backup's is kept, with its cache, so that nothing is paid for again."""
    with saved.read() as old, live.write() as new:
        saved_totals = dict(old.execute(sa.select(money.spend_totals.c.scope, money.spend_totals.c.spent)).all())
        carried = sa.select(money.spend.c.called_at).filter_by(basis="carried")
        has_lost_rows = bool(set(new.scalars(carried)) - set(old.scalars(carried)))  # since the backup
        keeps_ledger = is_same_project and not has_lost_rows and not spend_note.shortfalls(new, saved_totals)
        own_records = new.execute(sa.select(records).where(_OF_THE_LEDGER)).all()
        tables = [table for table in metadata.sorted_tables if not (keeps_ledger and table in _LEDGER)]
        for table in tables:
            new.execute(table.delete())
        copy_rows(old, new, tables)
        if keeps_ledger:
            new.execute(records.delete().where(_OF_THE_LEDGER))
            for row in own_records:
                new.execute(records.insert(), row._asdict())


def _project_files(root: Path, saved_files: Path) -> list[tuple[Path, Path]]:
    return [(path, root / path.relative_to(saved_files)) for path in sorted(saved_files.rglob("*")) if path.is_file()]


def _would_overwrite(root: Path, saved_files: Path) -> list[Path]:
    pairs = _project_files(root, saved_files)
    return [target for source, target in pairs if target.is_file() and not filecmp.cmp(source, target, shallow=False)]


def _verdicts(db: Database) -> set[tuple[str, ...]]:
    with db.read() as connection:
        return set(map(tuple, connection.execute(sa.select(*labels.c["label_id", "labeller", "verdict", "criteria"]))))


def _count(db: Database, table: sa.Table) -> int:
    with db.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0
