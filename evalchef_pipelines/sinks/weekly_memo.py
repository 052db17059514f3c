"""The weekly memo: the trend, the judge, the spend and the labels wanted."""

import re
from dataclasses import replace
from datetime import timedelta

from evalchef_pipelines import wording
from evalchef_pipelines.calibration import last_recheck
from evalchef_pipelines.calibration.result import REVOKED
from evalchef_pipelines.comparison.windows import days_in
from evalchef_pipelines.failures.project import stored_failures
from evalchef_pipelines.failures.sections import ranked_section
from evalchef_pipelines.labels.timing import label_pace
from evalchef_pipelines.memo import MemoPaths, list_memos, write_document
from evalchef_pipelines.memo.changes import largest_fall
from evalchef_pipelines.memo.document import (
    DECISION_TONES,
    Cell,
    Document,
    Figure,
    Figures,
    Link,
    Notice,
    Paragraph,
    Section,
    TextTable,
)
from evalchef_pipelines.memo.register import REPORTS
from evalchef_pipelines.memo.reliability import pass_k_section, rate_figure
from evalchef_pipelines.memo.sentences import label_time
from evalchef_pipelines.model.pace import LabelPace
from evalchef_pipelines.monitoring.drift import still_learning
from evalchef_pipelines.monitoring.topics import slice_rates, slices_section, weakest_slice
from evalchef_pipelines.monitoring.trend import criterion_trends, trend_chart
from evalchef_pipelines.planning.status import Status, project_status, project_tally
from evalchef_pipelines.sinks.concerns import Severity, caveats, concerns_of
from evalchef_pipelines.stats import LEAST_REFERENCE_DAYS
from evalchef_pipelines.store import Store

_MOST_AUDITS_SHOWN = 10
_MOST_CONCERNS = 3
_NAME = "weekly-"
_FIGURE = re.compile(r"\d+(?=%| point)")


def write_weekly_memo(store: Store) -> MemoPaths:
    """One a week. A later run in the same week replaces it."""
    status, week = project_status(store), f"{store.today():%G-W%V}"
    topics = slice_rates(store, days_in((store.today() - timedelta(days=7), store.today())))
    link = store.project.config.monitoring.label_link()
    lead, modes = (
        first_screen(status, link, label_pace(store)),
        stored_failures(store),
    )
    notes = [
        f"{arm} is not watched for drift yet. Its floor is learned from {LEAST_REFERENCE_DAYS} days, and it has {days}."
        for arm, days in still_learning(store).items()
    ]
    notes += [
        f"{name} could not be assessed on {wording.count(rows, 'answer')}. The pass rate says nothing about it there."
        for name, rows in project_tally(store, status.pin.id).not_assessed.items()
    ]
    document = replace(
        lead,
        about=("Weekly memo", status.project, week),
        reasons=(*lead.reasons, *weakest_slice(topics) * (not any(map(largest_fall, status.gate.comparisons)))),
        notices=(*lead.notices, *(Notice("Note", text) for text in notes)),
        sections=(
            Section("Day by day", (trend_chart(store),)),
            *criterion_trends(store),
            slices_section("The last seven days, by kind of request", topics),
            ranked_section(modes, Link.to_explore(link, verdict="fail")),
            *lead.sections,
            pass_k_section(status.reliability),
            _judge(store, status),
            _spend(status),
        ),
    )
    return write_document(store, f"{_NAME}{week}", document, final=False)


def refresh_weekly_memo(store: Store) -> None:
    """Writes this week's if the latest one's headline no longer holds."""
    latest = next((memo for memo in list_memos(store) if memo.stem.startswith(f"{REPORTS}/{_NAME}")), None)
    if latest:
        now = first_screen(project_status(store), "", LabelPace())
        if now.verdict != latest.verdict or _FIGURE.sub("", now.title) != _FIGURE.sub("", latest.title):
            write_weekly_memo(store)


def first_screen(status: Status, label_link: str, pace: LabelPace) -> Document:
    """With the table of decisions, which holds all that the first screen leaves out."""
    concerns, cases, labels = concerns_of(status), status.gate.cases, status.pending.labels
    worst = concerns[0] if concerns else None
    rows = [
        (
            case.name,
            Cell(case.decision, tone=DECISION_TONES[case.decision]),
            " ".join([case.reasons[0], *caveats(case)]),
        )
        for case in cases
    ]
    decisions = Section("Decisions", (TextTable(("Name", "Decision", "Why"), tuple(rows)),))
    step, link = (
        worst.next_step if worst else "There is nothing to do this week.",
        Link.to(decisions, "See the decisions"),
    )
    if labels and (worst is None or worst.wants_labels):
        step = f"Label {wording.count(labels, 'answer')}. {label_time(pace, labels)}"
        if 0 < (first := sum(found.labels_wanted for found in status.gate.comparisons)) < labels:
            step += f" The first {first} are for open decisions."
        link = Link("Open the review page", label_link)
    verdict = status.gate.decision if cases else ""
    if worst and worst.severity is Severity.NOT_WATCHED:  # an old PASS says nothing of days that nobody has seen
        verdict = "BLIND"
    # The lesser ones get a line each, so that the next step stays on the first screen.
    said = [*(worst.reasons if worst else ()), *(concern.in_short for concern in concerns[1:_MOST_CONCERNS])]
    said += [f"{len(concerns) - _MOST_CONCERNS} more are open."] * (len(concerns) > _MOST_CONCERNS)
    notes = [note for note in [*status.gate.warnings, status.hold, *status.warnings] if note]
    return Document(
        title=worst.headline if worst else _calm_title(status),
        verdict=verdict,
        tone=DECISION_TONES.get(verdict, "plain"),
        reasons=(*said, *_latest_quality(status)),
        next_step=step,
        link=link if worst or labels else None,
        notices=tuple(Notice("Note", note) for note in notes if not any(note in reason for reason in said)),
        sections=(decisions,),
    )


def _calm_title(status: Status) -> str:
    """No alarm does not mean that the answers are good, so it gives the rate."""
    if rates := [day.rate for day in status.quality if day.rate is not None]:
        share = f"{'at least ' * (len(rates) > 1)}{int(round(min(rates) * 100, 6))}%"
        return f"No drop was found, and {share} of answers pass as scored"
    return "Every decision is a PASS" if status.gate.cases else "Nothing has been measured yet"


def _latest_quality(status: Status) -> list[str]:
    return [
        f"On {wording.day(day.day)}, {day.arm} scored {day.rate:.1%} (likely {day.low:.1%} to {day.high:.1%})."
        for day in status.quality
    ]


def _judge(store: Store, status: Status) -> Section:
    calibration, recheck = status.calibration, last_recheck(store)
    rates = {
        "Good answers that it passes": calibration.tpr,
        "Bad answers that it catches": calibration.tnr,
        "Pass rate by people, on the labelled days": calibration.corrected_rate,
    }
    figures = [rate_figure(label, rate) for label, rate in rates.items() if rate]
    said = [calibration.describe(), *(found.describe() for found in calibration.weaknesses if found.flagged)]
    said += [recheck.describe()] if recheck else []
    said += [REVOKED] * calibration.revoked
    audits = tuple(
        (audit.comparison, wording.change(audit.judge.estimate), wording.likely_change(audit.people))
        for audit in calibration.record[-_MOST_AUDITS_SHOWN:]
    )
    record = [TextTable(("Latest audits", "By the judge", "By people"), audits)] * bool(audits)
    return Section("The judge", (*map(Paragraph, said), Figures(tuple(figures)), *record) if status.pin.model else ())


def _spend(status: Status) -> Section:
    spend = status.spend
    figures = (
        Figure("This month", wording.dollars(spend.month_usd), f"of {wording.dollars(spend.monthly_cap_usd)}"),
        Figure("Today", wording.dollars(spend.today_usd), f"of {wording.dollars(spend.daily_cap_usd)}"),
        Figure("Rows that wait for a verdict", f"{status.pending.deferred_rows:,}"),
    )
    return Section("Spend", (Figures(figures),))
