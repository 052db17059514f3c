"""Which project a store belongs to. The state and the tables each name their owner, and refuse any other project.

A store inside a project's folder is that project's. One elsewhere is recognised by the id in `evalchef.id`, which
is written when the store is first opened and not by `init`, so that copies of a template do not share one.
"""

import glob
import hashlib
import os
import secrets
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from evalchef_pipelines.config import CONFIG_FILE, Project, load_project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.loading import read_text, write_file
from evalchef_pipelines.errors import EvalChefError, InputError
from evalchef_pipelines.model.records import RecordKind
from evalchef_pipelines.store.blobs import Blobs
from evalchef_pipelines.store.database import Database
from evalchef_pipelines.store.records import Records
from evalchef_pipelines.store.sql.core import files

ID_FILE = "evalchef.id"
OWNER_BLOB = "owner.json"
_OR_A_NAME = " In Postgres, a [project] name of its own will do."
_FILES_COMPARED, _BYTES_COMPARED = 5, 250_000


@dataclass(frozen=True)
class StoreOwner:
    """A project as it was last seen."""

    id: str
    name: str
    source: str = ""
    """A digest of where its rows come from."""
    contents: str = ""
    """A digest of its settings, and of both ends of its source's first files."""
    folder: str = ""
    address: str = ""
    """A digest of its source's server and database. Empty where that is a file, or a variable that is not set."""
    repository: str = ""
    """A digest of its git remote, and of its path in the repository."""


@dataclass(frozen=True)
class Identity:
    owner: StoreOwner
    salt: str = field(repr=False)
    """Of hashed ids. Empty where release 0.1.0 stored ids that were hashed without one."""
    tables_url: str | None = None
    """The bucket that is known to be this project's, so that it need not be asked again."""


IDENTITY, IDENTITY_NAME = RecordKind("state", Identity), "identity"
_OWNER = TypeAdapter(StoreOwner)


def is_shared(project: Project, path: str | Path | None) -> bool:
    """Whether state or tables at `path` (None on a server) lie outside the project's folder."""
    return path is None or not any(
        Path(path).resolve().is_relative_to(own.resolve()) for own in (project.root, project.state_dir)
    )


def identify(project: Project, db: Database, blobs: Blobs, *, claim: bool = False) -> Identity:
    """Writes nothing to another project's store, unless `claim` says that it is this one's after all."""
    records, tables_url = Records(db), project.config.project.tables_url
    stored = records.get(IDENTITY, IDENTITY_NAME)
    of_state = stored.owner if stored else None
    is_checked = stored is not None and not blobs.is_local and stored.tables_url == tables_url
    of_tables = of_state if is_checked else owner_of_tables(blobs)
    shared: dict[str, StoreOwner | None] = {}
    if is_shared(project, db.path):
        shared["state_url"] = of_state
    if is_shared(project, blobs.root if blobs.is_local else None):
        shared["tables_url"] = of_tables

    candidate = Claimant(project, of_state.id if of_state and "state_url" not in shared else None)
    unsure = {key: owner for key, owner in shared.items() if owner and not claim and not candidate.is_known_as(owner)}
    for setting, other in unsure.items():
        if not candidate.is_exact_copy_of(other):
            raise _refusal(setting, other, candidate)
    # An exact copy may use the store. It gets the id only as the heir of a move, or it could become another project.
    if unsure and stored:
        if db.is_postgres and _stayed_local(stored.owner):
            _write_id(project, stored.owner.id)
        return stored
    known = None if unsure else next(filter(None, [*shared.values(), of_state, of_tables]), None)
    owner = candidate.as_owner(known.id if known else candidate.id or secrets.token_hex(16), known)

    if stored is None:
        stored = Identity(owner, "" if _has_unsalted_ids(project, db) else secrets.token_hex(16))
        if not records.put_new(IDENTITY, IDENTITY_NAME, stored) or unsure:  # another process may have been first
            return identify(project, db, blobs, claim=claim)
    current = replace(stored, owner=owner, tables_url=tables_url)
    with suppress(EvalChefError, PermissionError, sa.exc.ProgrammingError):  # `gate` may have the right only to read
        if of_tables != owner:
            blobs.write(OWNER_BLOB, _OWNER.dump_json(owner))
        if current != stored:
            records.put(IDENTITY, IDENTITY_NAME, current)
    if shared and candidate.id_in_file != owner.id:
        _write_id(project, owner.id)
    return current


def _write_id(project: Project, project_id: str) -> None:
    text = f"# Tells this project from others that name its state_url or tables_url. Commit it.\n{project_id}\n"
    with suppress(EvalChefError):  # the folder may be read-only, in a container for one
        write_file(project.path(ID_FILE), text.encode())


def _id_in_file(project: Project) -> str | None:
    path = project.path(ID_FILE)
    words = read_text(path).split() if path.is_file() else []
    return words[-1] if words else None


def owner_of_tables(blobs: Blobs) -> StoreOwner | None:
    with suppress(FileNotFoundError, ValidationError):
        return _OWNER.validate_json(blobs.read(OWNER_BLOB))
    return None


def _has_unsalted_ids(project: Project, db: Database) -> bool:
    """Labels and verdicts are stored under those ids, so they must not change."""
    redacts = any(source and source.redact for source in (project.config.traffic, project.config.suite))
    with db.read() as connection:
        return redacts and connection.scalar(sa.select(files.c.path).limit(1)) is not None


class Claimant:
    """The project that is opening the store."""

    def __init__(self, project: Project, id_in_own_state: str | None) -> None:
        self._project = project
        self.id_in_file = _id_in_file(project)
        self.id = self.id_in_file or id_in_own_state
        self.name = project.config.project.name
        self.folder = str(project.root)
        self.source = digest(project.config.main_source.model_dump(include={"path", "table", "query", "where"}))
        url = project.config.main_source.url
        self._url = url.get_secret_value().rpartition("@")[2].partition("?")[0] if url else ""  # without the login
        self._address = digest(self._url) if self._url and ":///" not in self._url and "${" not in self._url else ""

    def is_known_as(self, owner: StoreOwner) -> bool:
        has_other_address = bool(self._address and owner.address) and self._address != owner.address
        changes = (self.name != owner.name) + (self.source != owner.source or has_other_address)
        if self.id is None:
            return changes < 2 and self._is_in_place_of(owner)
        # A folder that was copied to start another project has the id too.
        return self.id == owner.id and (changes + _is_here(owner) < 2 or self._is_in_place_of(owner))

    def is_exact_copy_of(self, owner: StoreOwner) -> bool:
        return self.id_in_file is None and self._contents == owner.contents

    def as_owner(self, project_id: str, before: StoreOwner | None) -> StoreOwner:
        now = StoreOwner(project_id, self.name, self.source, self._contents, self.folder, self._address)
        if before and before.folder != self.folder and _is_here(before):
            return replace(now, folder=before.folder, repository=before.repository)
        is_unchanged = before is not None and replace(before, repository="") == now
        return before if before and is_unchanged else replace(now, repository=self._repository)

    def _is_in_place_of(self, owner: StoreOwner) -> bool:
        return self.folder == owner.folder or bool(owner.repository and self._repository == owner.repository)

    @cached_property
    def _contents(self) -> str:
        root, config = self._project.root, self._project.config
        pattern = str(config.main_source.path or "")
        # Unlike Path's, these tests do not raise for a source that this user, who may only run `gate`, cannot read.
        if pattern and os.path.exists(named := self._project.path(pattern)):  # noqa: PTH110
            pattern = glob.escape(str(named)) + "/**" * named.is_dir()
        found = (root / name for name in sorted(glob.glob(pattern, root_dir=root, recursive=True)))  # noqa: PTH207
        # A database file is known by its path: to open it would drop the locks that this process has on it.
        of_source = [self._url, str(root / self._url.partition(":///")[2]) if ":///" in self._url else ""]
        for path in islice(filter(os.path.isfile, found), _FILES_COMPARED):
            with suppress(OSError), path.open("rb") as file:
                start = file.read(_BYTES_COMPARED)
                file.seek(max(0, path.stat().st_size - _BYTES_COMPARED))
                of_source.append(hashlib.sha256((start + file.read()).replace(b"\r\n", b"\n")).hexdigest())
        storage = {"project": {"state_url", "tables_url"}, "cluster": True}
        return digest([config.model_dump(mode="json", exclude=storage, exclude_defaults=True), of_source])  # type: ignore[arg-type]

    @cached_property
    def _repository(self) -> str:
        def git(*words: str) -> str:
            command = ["git", "-C", self.folder, *words]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

        with suppress(OSError, subprocess.CalledProcessError):
            # A repository with no remote is known by its path, which is the remote of its clones.
            remote = git("config", "--default", git("rev-parse", "--show-toplevel"), "remote.origin.url")
            plain = remote.split("://")[-1].rpartition("@")[2].replace(":", "/").removesuffix(".git")
            return digest([Path(plain).parts, git("rev-parse", "--show-prefix")])
        return ""


def _is_here(owner: StoreOwner) -> bool:
    with suppress(OSError):
        return Path(owner.folder, CONFIG_FILE).is_file()
    return False


def _stayed_local(owner: StoreOwner) -> bool:
    """Whether the folder that ran `move` has kept its own state, which leaves the new store to a copy of it."""
    with suppress(EvalChefError, OSError):
        return _is_here(owner) and load_project(Path(owner.folder)).config.project.state_url is None
    return False


def _refusal(setting: str, owner: StoreOwner, candidate: Claimant) -> InputError:
    if candidate.id == owner.id:
        cause, more = "This folder looks like a copy of it that was made into another", f", and delete {ID_FILE}"
    else:
        cause, more = f"This folder has {'another' if candidate.id_in_file else 'no'} {ID_FILE}", ""
    return InputError(
        f'The store at [project] {setting} belongs to another project: "{owner.name}", last seen in {owner.folder}. '
        f"{cause}. Nothing was changed.\n"
        f"Give this project a {setting} of its own{more}.{_OR_A_NAME * (setting == 'state_url')} "
        f"If it is the same project, commit and copy its {ID_FILE}, or run `evalchef repair --claim` here."
    )
