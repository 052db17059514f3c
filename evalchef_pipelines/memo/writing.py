"""Puts memos in the project's memos/ folder, with a copy and a snapshot of each in the store."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.result import Comparison, EvidenceFile
from evalchef_pipelines.config.hashing import digest
from evalchef_pipelines.config.loading import write_file
from evalchef_pipelines.languages import ENGLISH, speaking
from evalchef_pipelines.memo import register
from evalchef_pipelines.memo.decision import comparison_document
from evalchef_pipelines.memo.document import Document, Section
from evalchef_pipelines.memo.markdown import document_markdown
from evalchef_pipelines.memo.page import document_html
from evalchef_pipelines.memo.register import Memo, MemoPaths
from evalchef_pipelines.memo.reliability import evidence_table

if TYPE_CHECKING:
    from evalchef_pipelines.store import Entry, Store


def write_memo(store: "Store", name: str) -> MemoPaths:
    """The memo of a comparison's stored decision, as `memos/NAME.html` and `.md`."""
    from evalchef_pipelines.comparison import stored_decision

    return write_comparison(store, stored_decision(store, name))


def write_comparison(store: "Store", comparison: Comparison) -> MemoPaths:
    config = store.project.config
    decided_at = comparison.decided_at and comparison.decided_at.astimezone(store.project.zone)
    document = comparison_document(
        replace(comparison, decided_at=decided_at), config.project.name, config.monitoring.label_link()
    )
    result = comparison.to_dict()
    final = not comparison.provisional and (comparison.difference is not None or bool(comparison.slices))
    # A memo shows the findings only in words, so one that release 0.1.0 wrote without them still stands.
    subject = digest({name: value for name, value in result.items() if name != "findings"} | {"decided_at": None})
    return _write(
        store, register.file_stem(comparison.name), comparison.name, document, result, subject, comparison.files, final
    )


def write_document(
    store: "Store",
    name: str,
    document: Document,
    evidence: "Sequence[EvidenceFile | Entry]" = (),
    *,
    final: bool = True,
) -> MemoPaths:
    """Any other report, as `memos/reports/NAME.html` and `.md`. `evidence` may be entries of the store's index.

    A document equal to the last one of that name is not rendered again, so keep the time of writing out of it.
    One that is not `final` is replaced by the next; a final one is then kept under `memos/earlier/`.
    """
    files = tuple(
        each if isinstance(each, EvidenceFile) else EvidenceFile(each.table_name, each.part, each.digest, each.pin)
        for each in evidence
    )
    document = replace(document, sections=(*document.sections, Section("Evidence", (evidence_table(files),))))
    result = asdict(document)
    stem = f"{register.REPORTS}/{register.file_stem(name)}"
    dated = replace(document, about=(*document.about, wording.moment(store.now().astimezone(store.project.zone))))
    return _write(store, stem, name, dated, result, digest([result, final]), files, final)


def restore_file(store: "Store", path: Path, expected: str) -> bool:
    """Puts back the store's copy of a memo's file, if that copy is sound."""
    blobs, copy = store.tables.blobs, register.copy_path(expected)
    if not blobs.exists(copy) or register.sha256(content := blobs.read(copy)) != expected:
        return False
    write_file(path, content)
    return True


def _write(
    store: "Store",
    stem: str,
    name: str,
    document: Document,
    result: dict[str, Any],
    subject: str,
    evidence: tuple[EvidenceFile, ...],
    final: bool,
) -> MemoPaths:
    language = store.project.config.project.language
    subject = subject if language == ENGLISH else digest([subject, language])
    with store.locks.hold(register.LOCK), speaking(language):
        old = store.records.get(register.MEMO, stem)
        # An edited file is left as it is, for `verify` to report.
        if (
            old
            and old.subject == subject
            and all(path.exists() or restore_file(store, path, expected) for path, expected in old.files(store).items())
        ):
            return old.paths(store)

        snapshot = _keep_copy(store, json.dumps(result, sort_keys=True, default=str).encode())
        sealed = replace(document, snapshot=snapshot)
        html, markdown = document_html(sealed).encode(), document_markdown(sealed).encode()
        memo = Memo(
            stem=stem,
            name=name,
            verdict=document.verdict,
            title=document.title,
            written_at=store.now().isoformat(),
            final=final,
            subject=subject,
            snapshot=snapshot,
            html=_keep_copy(store, html),
            markdown=_keep_copy(store, markdown),
            evidence=evidence,
        )
        if old and old.final and old.subject != subject:
            _keep_earlier(store, old)
        paths = memo.paths(store)
        write_file(paths.html, html)
        write_file(paths.markdown, markdown)
        store.records.put(register.MEMO, memo.stem, memo)
        if old:
            register.release_copies(store, old)
        return paths


def _keep_copy(store: "Store", content: bytes) -> str:
    name = register.sha256(content)
    store.tables.blobs.write(register.copy_path(name), content)
    return name


def _keep_earlier(store: "Store", old: Memo) -> None:
    """From the store's copy, so that what is kept is what was written. Safe to repeat after a crash."""
    earlier = replace(old, stem=f"{register.EARLIER}/{old.stem}-{old.written_at[:10]}-{old.snapshot[:8]}")
    for current, (path, expected) in zip(old.files(store), earlier.files(store).items(), strict=True):
        if not restore_file(store, path, expected) and current.exists() and not path.exists():
            write_file(path, current.read_bytes())
    store.records.put(register.MEMO, earlier.stem, earlier)
