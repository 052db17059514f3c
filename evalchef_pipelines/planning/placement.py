"""Where a project stands in a Dagster deployment: what its definitions are named, and which assets feed it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from evalchef_pipelines.config import Project, load_project
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import EvalChefError, InputError, os_errors_explained
from evalchef_pipelines.planning.work import Work

_PREFIX_TAG = "evalchef/key_prefix"
_PREFIX_PART = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]*")
_LONGEST_PREFIX = 63  # Dagster's limit on a tag's value


class ProjectLoadError(InputError, dg.DagsterError):
    """Dagster shows an error of its own kind as it is. It puts any other under a message and a stack of its own."""


@dataclass(frozen=True)
class Placement:
    folder: Path
    prefix: tuple[str, ...] = ()
    deps: tuple[dg.AssetKey, ...] = ()
    """The user's assets that write the source."""
    is_embedded: bool = False
    """The deployment is the user's: its executor, its loggers and the order of its queue are left alone."""
    specs: tuple[dg.AssetSpec, ...] = ()
    """Of our assets, once the definitions are built."""

    def load(self) -> Project:
        try:
            with os_errors_explained():
                return load_project(self.folder)
        except EvalChefError as error:
            raise ProjectLoadError(scrub(f"{error}\nThe project is {self.folder}.")) from None

    def key(self, *names: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, *names])

    def name(self, plain: str) -> str:
        """Of a job, an op, a schedule, a sensor, a resource or a group."""
        return "_".join([*self.prefix, plain]).replace("-", "_")

    @property
    def tags(self) -> dict[str, str]:
        """For every definition and run."""
        return {_PREFIX_TAG: ".".join(self.prefix)} if self.prefix else {}

    @property
    def keys(self) -> set[dg.AssetKey]:
        return {spec.key for spec in self.specs}

    def selection(self, work: Work) -> list[dg.AssetKey]:
        groups = {self.name(group): group for group in work.groups}
        return [spec.key for spec in self.specs if work.includes(groups.get(str(spec.group_name)), spec.tags)]


def prefix_of(key_prefix: str | Sequence[str] | None) -> tuple[str, ...]:
    parts = tuple(key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix or ())
    if not all(map(_PREFIX_PART.fullmatch, parts)) or len(".".join(parts)) > _LONGEST_PREFIX:
        raise ProjectLoadError(
            f"key_prefix {key_prefix!r} cannot name Dagster's definitions. "
            f'Use up to {_LONGEST_PREFIX} letters, digits, "_" and "-", as in "support" or "evals/support".'
        )
    return parts


def keys_of(deps: object) -> tuple[dg.AssetKey, ...]:
    """`deps` is one asset or several, each as a key, as text with "/" between its parts, or as a definition."""
    keys: list[dg.AssetKey] = []
    for dep in deps if isinstance(deps, list | tuple | set) else [] if deps is None else [deps]:
        if isinstance(dep, dg.AssetsDefinition):
            keys += sorted(dep.keys)
        elif isinstance(dep, dg.AssetSpec | dg.SourceAsset):
            keys.append(dep.key)
        elif dep and isinstance(dep, str):
            keys.append(dg.AssetKey.from_user_string(dep))
        elif dep and isinstance(dep, dg.AssetKey | list | tuple):
            keys.append(dg.AssetKey.from_coercible(dep))
        else:
            raise ProjectLoadError(f'deps has {dep!r}, which is no asset. Name one by its key, as in "marts/llm_logs".')
    return tuple(dict.fromkeys(keys))
