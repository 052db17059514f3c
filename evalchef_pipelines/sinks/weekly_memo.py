"""The weekly memo: the trend, the judge, the spend and the labels wanted."""

from evalchef_pipelines import wording
from evalchef_pipelines.calibration import last_recheck
from evalchef_pipelines.calibration.result import REVOKED
from evalchef_pipelines.memo import MemoPaths, write_document
from evalchef_pipelines.memo.document import (
    DECISION_TONES,
    Cell,
    Document,
    Figure,
    Figures,
    Notice,
    Paragraph,
    Section,
    TextTable,
)
from evalchef_pipelines.memo.reliability import pass_k_section, rate_figure
from evalchef_pipelines.monitoring.drift import still_learning
from evalchef_pipelines.monitoring.trend import criterion_trends, trend_chart
from evalchef_pipelines.planning.status import Status, project_status
from evalchef_pipelines.stats import LEAST_REFERENCE_DAYS
from evalchef_pipelines.store import Store

_MOST_AUDITS_SHOWN = 10


def write_weekly_memo(store: Store) -> MemoPaths:
    """One a week. A later run in the same week replaces it."""
    status, week = project_status(store), f"{store.today():%G-W%V}"
    cases = status.gate.cases
    failed = [case for case in cases if case.decision == "FAIL"]
    worrying = [*failed, *status.suspected]
    rows = [(case.name, Cell(case.decision, tone=DECISION_TONES[case.decision]), case.reasons[0]) for case in cases]
    labels = status.pending.labels
    steps = [f"Read `evalchef memo {case.name}`." for case in worrying[:1]]
    steps += [f"Label {wording.count(labels, 'answer')} with `evalchef review`." if labels else "No labels are wanted."]
    unwatched = [
        f"{arm} is not watched for drift yet. Its floor is learned from {LEAST_REFERENCE_DAYS} days, and it has {days}."
        for arm, days in still_learning(store).items()
    ]
    document = Document(
        title=_title(len(failed), len(status.suspected)),
        about=("Weekly memo", status.project, week),
        verdict=status.gate.decision if cases else "",
        tone=DECISION_TONES[status.gate.decision] if cases else "plain",
        reasons=(*(f"{case.name}: {case.reasons[0]}" for case in worrying), *_latest_quality(status)),
        next_step=" ".join(steps),
        notices=tuple(Notice("Note", text) for text in [*filter(None, [status.hold]), *status.warnings, *unwatched]),
        sections=(
            Section("Day by day", (trend_chart(store),)),
            *criterion_trends(store),
            Section("Decisions", (TextTable(("Name", "Decision", "Why"), tuple(rows)),)),
            pass_k_section(status.reliability),
            _judge(store, status),
            _spend(status),
        ),
    )
    return write_document(store, f"weekly-{week}", document, final=False)


def _title(failed: int, suspected: int) -> str:
    counts = [wording.count(failed, "failure")] * bool(failed)
    counts += [f"{suspected:,} suspected {'loss' if suspected == 1 else 'losses'}"] * bool(suspected)
    return f"{' and '.join(counts)} to look at" if counts else "No failure was found"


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
