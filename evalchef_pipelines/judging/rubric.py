"""A Markdown rubric and its criteria. A person approves it, by its hash, before anything is judged against it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from markdown_it import MarkdownIt

from evalchef_pipelines.config import CONFIG_FILE, Project
from evalchef_pipelines.config.approvals import Approval, approval_of, approve
from evalchef_pipelines.config.criteria import CriterionSettings
from evalchef_pipelines.config.loading import read_text
from evalchef_pipelines.errors import ApprovalError, InputError, suggest
from evalchef_pipelines.judging.examples import GradedAnswer, load_examples
from evalchef_pipelines.model.scale import Scale
from evalchef_pipelines.store import RecordKind, Store

MOST_CRITERIA = 50
_SUBJECT = "rubric"
_MAY_NOT_APPLY = re.compile(r"\b(n/a|not[\s_-]+applicable|(does\s+not|doesn['\u2019]t)\s+apply)\b", re.IGNORECASE)
# Such as "- 5: Solves it", "1. Useless", "**3** = Partly" or "| 4 | Nearly |".
_MEANING = re.compile(r"^[-*+| ]{0,8}(?:grade |score )?([0-9]{1,9})[* ]{0,4}[-:=.)|\u2013\u2014][* ]+(.+)", re.I | re.M)


@dataclass(frozen=True)
class Rubric:
    text: str
    criteria: tuple[str, ...]
    sections: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The text under each criterion's heading."""
    scales: Mapping[str, Scale] = field(default_factory=dict, hash=False)
    """Of the criteria that are graded."""
    optional: tuple[str, ...] = ()
    """The criteria of which the judge may say that they do not apply."""
    is_configured: bool = False
    """Whether `[criteria]` names any of them. Until then the request is the plain one, so that the pin stays."""
    ends: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The line after each criterion's section."""
    examples: tuple[GradedAnswer, ...] | None = None
    """None stands for the project's own, so that a revision of the text keeps them."""

    def meanings(self, name: str) -> dict[int, str]:
        """What the rubric says of each grade, for those that it gives a line."""
        lines = {int(grade): text.strip("| ") for grade, text in _MEANING.findall(self.sections[name])}
        return {grade: lines[grade] for grade in self.scales[name].grades if grade in lines}

    def configured(self, settings: Mapping[str, CriterionSettings]) -> "Rubric":
        """With the settings of those criteria that it has: a revision may have dropped one."""
        given = {name: one for key, one in settings.items() if (name := find_name(key, self.criteria))}
        ordered = {name: given[name] for name in self.criteria if name in given}
        scales = {
            name: Scale(*one.scale, one.pass_at)
            for name, one in ordered.items()
            if one.scale and one.pass_at is not None
        }
        stated = {name: one.optional for name, one in ordered.items() if one.optional is not None}
        optional = tuple(name for name in self.criteria if stated.get(name, name in self.optional))
        return replace(self, scales=scales, optional=optional, is_configured=bool(given))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


@dataclass(frozen=True)
class ApprovedRubric:
    text: str


_APPROVED = RecordKind("approved_rubric", ApprovedRubric)


def name_key(name: str) -> str:
    """A criterion's name without case, spacing and emphasis, which models do not copy faithfully."""
    return " ".join(name.casefold().split()).strip("#*_`:. ")


def find_name(given: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is meant, or None."""
    matches = [name for name in names if name_key(name) == name_key(given)]
    return given if given in matches else next(iter(matches), None)


@lru_cache(maxsize=16)  # every look at the pin reads the rubric
def parse_rubric(text: str, where: str = "The rubric") -> Rubric:
    """Read the `###` headings. The result is the same whichever editor saved the text."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").strip("\n") + "\n"
    tokens = MarkdownIt().disable("inline").parse(text)
    headings = [
        (token.tag, tokens[place + 1].content, token.map[0])
        for place, token in enumerate(tokens)
        if token.type == "heading_open" and token.tag <= "h3" and token.level == 0 and token.map
    ]
    criteria = tuple(name for tag, name, _ in headings if tag == "h3")
    if not criteria:
        raise InputError(f'{where} has no criteria. Start each one with a heading such as "### Correctness".')
    if len(criteria) > MOST_CRITERIA:
        raise InputError(f"{where} has {len(criteria)} criteria, and the limit is {MOST_CRITERIA}. Merge some.")

    seen: set[str] = set()
    for name in criteria:
        if not name_key(name):
            raise InputError(f'{where} has a "###" heading with no name. Name it or remove it.')
        if name_key(name) in seen:
            raise InputError(f'{where} has two criteria named "{name}". Rename one.')
        seen.add(name_key(name))

    lines = text.split("\n")
    ends = [line for *_, line in headings[1:]] + [len(lines)]
    sections = {
        name: "\n".join(lines[line + 1 : end]).strip()
        for (tag, name, line), end in zip(headings, ends, strict=True)
        if tag == "h3"
    }
    optional = tuple(name for name in criteria if _MAY_NOT_APPLY.search(sections[name]))
    last = {name: end for (tag, name, _), end in zip(headings, ends, strict=True) if tag == "h3"}
    return Rubric(text, criteria, sections, optional=optional, ends=last)


def load_rubric(path: Path) -> Rubric:
    return parse_rubric(read_text(path), str(path))


def project_rubric(project: Project) -> Rubric | None:
    """None in a project with no judge."""
    judge, settings = project.config.judge, project.config.criteria
    if judge is None:
        return None
    rubric = load_rubric(project.path(judge.rubric))
    named = [find_name(key, rubric.criteria) for key in settings]
    for key, name in zip(settings, named, strict=True):
        if name is None:
            raise InputError(
                f'{CONFIG_FILE}: [criteria] names "{key}", which is no heading of {judge.rubric}. '
                f"{suggest(key, rubric.criteria, 'Its criteria')}"
            )
        if named.count(name) > 1:
            raise InputError(f'{CONFIG_FILE}: [criteria] names "{name}" twice. Remove one.')
    return with_examples(project, rubric.configured(settings) if settings else rubric)


def with_examples(project: Project, rubric: Rubric) -> Rubric:
    judge = project.config.judge
    if rubric.examples is None and judge and judge.examples:
        return replace(rubric, examples=load_examples(project.path(judge.examples)))
    return rubric


def require_approval(project: Project) -> Rubric | None:
    """Gives the project's rubric, if it has a judge. Raises unless it is approved as it stands on disk."""
    judge, rubric, approval = project.config.judge, project_rubric(project), approval_of(project, _SUBJECT)
    if judge and rubric and (approval is None or approval.hash != rubric.digest):
        state = "has changed since it was approved" if approval else "is not approved yet"
        raise ApprovalError(f"The rubric {judge.rubric} {state}. Read it, then run `evalchef rubric approve`.")
    return rubric


def approved_text(store: Store) -> str | None:
    """The rubric as it was last approved, whatever the file says now. None if that was done in another store."""
    approval = approval_of(store.project, _SUBJECT)
    stored = store.records.get(_APPROVED, approval.hash) if approval else None
    return stored.text if stored else None


def approve_rubric(store: Store, by: str | None = None) -> Approval:
    rubric = project_rubric(store.project)
    if rubric is None:
        raise InputError(f"There is no rubric to approve: {CONFIG_FILE} has no [judge]. Checks need no approval.")
    before = approval_of(store.project, _SUBJECT)
    approval = approve(store.project, _SUBJECT, rubric.digest, store.now(), by)
    store.records.put(_APPROVED, rubric.digest, ApprovedRubric(rubric.text))
    if approval != before:
        store.history.add("approval", _SUBJECT, hash=approval.hash, by=approval.by, criteria=list(rubric.criteria))
    return approval
