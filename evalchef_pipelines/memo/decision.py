"""A comparison's memo: the first screen, and the order of what follows it."""

import re
from dataclasses import replace

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.candidates import Choice
from evalchef_pipelines.comparison.result import EARLIER_RULE, MODES_SECTION, Comparison
from evalchef_pipelines.memo import candidates, changes, conduct, criteria, reliability
from evalchef_pipelines.memo.document import DECISION_TONES, Document, Link, Notice
from evalchef_pipelines.memo.markdown import document_markdown
from evalchef_pipelines.memo.page import document_html

_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z`])")


def render_html(comparison: Comparison) -> str:
    return document_html(comparison_document(comparison))


def render_markdown(comparison: Comparison) -> str:
    return document_markdown(comparison_document(comparison))


def comparison_document(comparison: Comparison, project: str = "", label_link: str = "") -> Document:
    examples = changes.examples(comparison)
    if label_link and examples.shown:
        explore = Link.to_explore(label_link, arm=comparison.candidate.arm, verdict="fail", origin=comparison.on)
        examples = replace(examples, blocks=(*examples.blocks, explore))
    grown = changes.grown_modes(comparison.extras.get(MODES_SECTION))
    step, other_ways, link = _next_step(comparison, label_link)
    decided = wording.moment(comparison.decided_at) if comparison.decided_at else ""
    document = Document(
        title=headline(comparison),
        about=tuple(filter(None, ["Decision memo", project, comparison.name, decided])),
        verdict=comparison.decision,
        tone=DECISION_TONES[comparison.decision],
        qualifier="Provisional" if comparison.provisional else "",
        reasons=(*comparison.reasons, *changes.largest_fall(comparison), *grown),
        next_step=step,
        link=link or (Link.to(examples, "See the answers") if comparison.decision == "FAIL" else None),
        notices=(*_notices(comparison), *[Notice("Other ways", other_ways, "plain")] * bool(other_ways)),
        sections=(
            changes.overall(comparison),
            reliability.repeated_runs(comparison),
            changes.metrics(comparison),
            criteria.criteria(comparison),
            criteria.grades(comparison),
            changes.slices(comparison),
            changes.causes(comparison),
            conduct.conduct(comparison),
            conduct.feedback(comparison),
            *changes.classes(comparison),
            *changes.extras(comparison),
            reliability.trust(comparison),
            changes.speed_and_cost(comparison),
            examples,
            reliability.since_last_memo(comparison),
            reliability.method(comparison),
        ),
    )
    if not isinstance(comparison, Choice):
        return document
    # The first screen leaves each candidate's reasons to the table. The other sections are of one candidate.
    own = (replace(section, title=f"{comparison.candidate.arm}: {section.title}") for section in document.sections)
    sections = (candidates.overview(comparison), candidates.reasons(comparison), *own)
    return replace(document, reasons=comparison.reasons[: -len(comparison.candidates)], link=link, sections=sections)


def headline(comparison: Comparison) -> str:
    """It claims no more than the decision does: a FAIL on latency, say, is not called a loss of quality."""
    if isinstance(comparison, Choice):
        chosen = candidates.headline(comparison)
        return _with_places(chosen, comparison) if comparison.decision == "PASS" else chosen
    candidate = comparison.candidate.arm
    baseline = "its earlier self" if comparison.baseline.arm == candidate else comparison.baseline.arm
    if comparison.suspected_loss:
        return f"{candidate} may be worse than {baseline}"
    if comparison.decision == "BLIND":
        return f"We cannot tell yet whether {candidate} holds up against {baseline}"
    deciding = comparison.corrected if comparison.basis == "labels" else comparison.weighed
    deciding, by_judge = deciding or comparison.difference, comparison.basis in ("judge", "calibration")
    by_judge |= any(grade.decides for grade in comparison.grades)
    if comparison.decision == "FAIL":
        fallen = [one.facts["criterion"] for one in comparison.findings if one.code == "protected_criterion_fell"]
        if fallen and comparison.direction != "regression":
            return f"{candidate} {'looks' if by_judge else 'is'} worse than {baseline} on {', '.join(fallen)}"
        if deciding is None and any(one.code == "protected_slice_fell" for one in comparison.findings):
            return f"{candidate} {'looks' if by_judge else 'is'} worse than {baseline} on protected cases"
        if deciding is None or (
            deciding.high >= 0 and not (comparison.weighed and comparison.direction == "regression")
        ):
            return f"{candidate} misses a requirement that you set"
        return f"{candidate} {'looks' if by_judge else 'is'} worse than {baseline}"

    is_better = deciding is not None and deciding.low > 0 and not by_judge
    finding = f"{candidate} is better than {baseline}" if is_better else f"{candidate} holds up against {baseline}"
    return _with_places(finding, comparison)


def _with_places(finding: str, comparison: Comparison) -> str:
    directions = [part.direction for part in comparison.slices] + [part.direction for part in comparison.criteria]
    directions += [grade.direction for grade in comparison.grades if not grade.decides]
    return f"{finding} overall, but is worse in places" if "regression" in directions else finding


def _next_step(comparison: Comparison, label_link: str) -> tuple[str, str, Link | None]:
    """One thing to do, then the rest of what the decision offers. Labelling needs no command line."""
    if not (label_link and comparison.labels_wanted):
        first, is_split, rest = comparison.next_step.partition(". Or ")
        return (f"{first}.", f"Or {rest}", None) if is_split else (first, "", None)
    minutes = comparison.settle and comparison.settle.minutes
    takes = f", which takes about {wording.count(minutes, 'minute')}" if minutes else ""
    said = _SENTENCE_END.split(comparison.next_step)
    rest = " ".join(one for one in said if not one.startswith(("Have a person label", "That takes about")))
    step = f"Label {wording.count(comparison.labels_wanted, 'more answer')}{takes}."
    return (
        step,
        rest.replace("` draws them.", "` puts them in a spreadsheet."),
        Link("Open the review page", label_link),
    )


def _notices(comparison: Comparison) -> tuple[Notice, ...]:
    """What must be read with the decision, less a notice that the next step already gives."""
    notices = []
    if comparison.previous and comparison.previous.decision != comparison.decision:
        notices.append(Notice("Since the last memo", reliability.what_changed(comparison, comparison.previous)))
    if comparison.settle:
        notices.append(Notice("What would settle it", comparison.settle.text))
    if comparison.hidden_loss is not None:
        remedy = comparison.hidden_loss_remedy.text if comparison.hidden_loss_remedy else ""
        limit = f"People's labels cannot rule out a loss of up to {wording.points(comparison.hidden_loss)}."
        notices.append(Notice("This rests on the judge", f"{limit} {remedy}".strip()))
    notices += [
        Notice("Note", note) for note in (*comparison.warnings, *[EARLIER_RULE] * comparison.is_by_earlier_rule)
    ]
    return tuple(notice for notice in notices if notice.text != comparison.next_step)
