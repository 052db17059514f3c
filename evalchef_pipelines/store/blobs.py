"""Where the Parquet files lie: a folder, or object storage through fsspec."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec

from evalchef_pipelines.config import Project
from evalchef_pipelines.config.secrets import scrub
from evalchef_pipelines.errors import InputError, UnavailableError, storage_error

_SPACES = "_spaces/"
"""Other projects' files, in a bucket that is shared."""
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")


class Blobs:
    def __init__(self, project: Project, url: str | None = None) -> None:
        """`url` is another place than the project's tables."""
        own = project.config.project.tables_url
        url = (
            url
            or (f"{own.rstrip('/')}/{_SPACES}{project.space}" if own and project.space else own)
            or ".evalchef/tables"
        )
        location = url.rstrip("/") if "://" in url else str(project.path(url))
        try:
            # Other machines write there too, so a remembered listing would be wrong.
            self.filesystem, self.root = fsspec.url_to_fs(location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f'[project] tables_url: {error}. For s3://, install the "s3" extra.') from None
        self.is_local = "file" in self.filesystem.protocol

    @staticmethod
    def name(*steps: str) -> str:
        """A relative path. Parts hold arms' names, which can be anything, so odd steps become hashes."""
        return "/".join(
            step if _PLAIN_NAME.fullmatch(step) else hashlib.sha256(step.encode()).hexdigest()[:16]
            for step in "/".join(filter(None, steps)).split("/")
        )

    def paths(self) -> set[str]:
        with self._reaching():
            found = {path.removeprefix(f"{self.root}/") for path in self.filesystem.find(self.root)}
        return {path for path in found if path and not path.startswith(_SPACES)}

    def change_times(self, paths: Sequence[str]) -> dict[str, float]:
        """When each was last written or replaced. One that is missing is left out."""
        if not self.is_local:
            with self._reaching():
                listed = self.filesystem.find(self.root, detail=True)
            times = {name.removeprefix(f"{self.root}/"): about.get("LastModified") for name, about in listed.items()}
            return {path: time.timestamp() for path, time in times.items() if time}
        found = {}
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                found[path] = Path(self.root, path).stat().st_ctime  # unlike mtime, no copy can keep it
        return found

    def exists(self, path: str) -> bool:
        with self._reaching():
            return bool(self.filesystem.exists(f"{self.root}/{path}"))

    def read(self, path: str) -> bytes:
        with self._reaching(may_be_missing=True):
            return bytes(self.filesystem.cat_file(f"{self.root}/{path}"))

    def write(self, path: str, content: bytes) -> None:
        if not self.is_local:
            with self._reaching():
                self.filesystem.pipe_file(f"{self.root}/{path}", content)
            return
        target = Path(self.root, path)
        draft = target.with_name(f".{uuid.uuid4().hex}.part")  # so that a full disk leaves no half of a file
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # the index must never name a file that a power cut lost
            draft.replace(target)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise storage_error(str(error), str(target)) or error from None

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError), self._reaching(may_be_missing=True):
            self.filesystem.rm_file(f"{self.root}/{path}")

    @contextmanager
    def _reaching(self, *, may_be_missing: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each storage client has its own classes
            if self.is_local or (may_be_missing and isinstance(error, FileNotFoundError)):
                raise
            raise UnavailableError(
                f"Cannot use the tables at {self.filesystem.unstrip_protocol(self.root)}: {scrub(str(error))}\n"
                "Check that the bucket exists, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            ) from None
