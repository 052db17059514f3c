"""Projects that share one Postgres. The first has the default schema, and each later one a schema of its own."""

import re
from contextlib import closing
from dataclasses import replace

import sqlalchemy as sa

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.errors import InputError
from evalchef_pipelines.store.database import Database, connect, state_address
from evalchef_pipelines.store.identity import IDENTITY, IDENTITY_NAME, Claimant, StoreOwner
from evalchef_pipelines.store.records import parse_record
from evalchef_pipelines.store.sql.core import records

_PREFIX = "evalchef_"
_OURS = re.compile(rf"{_PREFIX}[a-z0-9_]*_[0-9a-f]{{8}}")
_LONGEST_NAME = 30
_CREATING = sa.select(sa.func.pg_advisory_xact_lock(0x737061636573))  # "spaces"


def in_its_space(project: Project, *, claim: bool = False, create: bool = True) -> Project:
    """A project that only resembles a stored one is sent to that one's space, to be refused there.

    A new space would give it an empty ledger, and with that a second budget.
    """
    if state_address(project).get_backend_name() == "sqlite":
        return project
    claimant = Claimant(project, None)
    with closing(connect(state_address(replace(project, space="")))) as db:
        first = _owner(db, "")
        if first and claimant.is_known_as(first):
            return replace(project, space="")
        names = sorted(filter(_OURS.fullmatch, sa.inspect(db.engine).get_schema_names()))
        owners = {
            space: owner for space, owner in [("", first), *((name, _owner(db, name)) for name in names)] if owner
        }
        tests = (
            claimant.is_known_as,
            lambda owner: claimant.id == owner.id,
            lambda owner: claimant.name == owner.name or (claim and len(owners) == 1),
        )
        space = next((space for test in tests for space, owner in owners.items() if test(owner)), None)
        if space is None:
            space = _new_space(claimant.name) if first else ""
            if space and create:
                create_schema(db, space)
    return replace(project, space=space)


def _new_space(name: str) -> str:
    return f"{_PREFIX}{re.sub('[^a-z0-9]+', '_', name.lower())[:_LONGEST_NAME]}_{digest(name)[:8]}"


def create_schema(db: Database, name: str, *tables: sa.Table) -> None:
    try:
        with db.write() as connection:
            connection.execute(_CREATING)  # IF NOT EXISTS alone fails when two do it at once
            if not sa.inspect(connection).has_schema(name):
                connection.execute(sa.schema.CreateSchema(name))
            for table in tables:
                table.create(connection, checkfirst=True)
    except sa.exc.ProgrammingError:
        raise InputError(
            f"Projects that share the database at [project] state_url need the schema {name}, and this role may not "
            f"create it. Grant it CREATE on the database, or create that schema for it."
        ) from None


def _owner(db: Database, space: str) -> StoreOwner | None:
    query = sa.select(sa.cast(records.c.body, sa.Text)).filter_by(kind=IDENTITY.name, name=IDENTITY_NAME)
    try:
        with db.read() as connection:
            body = connection.scalar(query, execution_options=in_space(space))
    except sa.exc.ProgrammingError:  # it is still empty, or is another role's
        return None
    return parse_record(IDENTITY, IDENTITY_NAME, body).owner if body else None


def in_space(space: str) -> dict[str, dict[None, str | None]]:
    """Execution options under which a query reads that schema's tables."""
    return {"schema_translate_map": {None: space or None}}
