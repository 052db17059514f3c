"""What the memo of several candidates has of its own."""

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.candidates import Choice, measure_of, stated_change, was_dropped
from evalchef_pipelines.comparison.result import Comparison, Interval
from evalchef_pipelines.memo.changes import estimate_cell
from evalchef_pipelines.memo.document import (
    DECISION_TONES,
    Block,
    Cell,
    Notice,
    Paragraph,
    Section,
    TextTable,
    TradeOff,
    TradeOffChart,
)

_ORDER = ("PASS", "BLIND", "FAIL")
_SHARED_RISK = (
    "Among {count} candidates one could pass by luck, so each is held to a bar that is {count} times as strict. "
    "A candidate is marked as beaten when another's estimates of quality, cost and latency are all better."
)


def headline(choice: Choice) -> str:
    baseline, leader = choice.baseline.arm, choice.candidate.arm
    if choice.decision == "PASS":
        return f"Choose {leader}: it holds up against {baseline}"
    if choice.decision == "FAIL":
        return f"No candidate holds up against {baseline}"
    return f"We cannot tell yet whether any candidate holds up against {baseline}"


def overview(choice: Choice) -> Section:
    ranked = sorted(choice.candidates, key=lambda one: _rank(choice, one))
    points = [
        TradeOff(
            f"{one.candidate.arm} ({one.decision})",
            stated_change(one),
            *_costs(one, "candidate"),
            DECISION_TONES[one.decision],
        )
        for one in ranked
    ]
    usd, ms = next((costs for one in ranked if any(costs := _costs(one, "baseline"))), (None, None))
    shown = (True, True, True, True, any(point.usd for point in points), any(point.ms for point in points))
    write = wording.percent if choice.binary else wording.decimal

    def row(name: Cell, decision: Cell, score: Interval | None, point: TradeOff) -> tuple[Cell, ...]:
        figures = zip(
            (score, point.change, point.usd, point.ms),
            (write, wording.change, wording.dollars, wording.milliseconds),
            strict=True,
        )
        cells = (name, decision, *(estimate_cell(figure, style) for figure, style in figures))
        return tuple(cell for cell, is_shown in zip(cells, shown, strict=True) if is_shown)

    baseline = TradeOff(f"{choice.baseline.arm} (baseline)", None, usd, ms)
    rows = [row(Cell(choice.baseline.arm), Cell("baseline"), choice.baseline.interval, baseline)]
    for one, point in zip(ranked, points, strict=True):
        decision = Cell(one.decision, _remarks(choice, one), DECISION_TONES[one.decision])
        rows.append(row(Cell(one.candidate.arm), decision, one.candidate.interval, point))
    score = ("Pass rate" if choice.binary else "Mean score") + ", by the judge" * bool(choice.evidence)
    columns = ("Arm", "Decision", score, "Change, in points", "Cost", "Typical latency")
    blocks: list[Block] = [
        TextTable(tuple(name for name, is_shown in zip(columns, shown, strict=True) if is_shown), tuple(rows))
    ]
    if any(point.change for point in points):
        blocks.insert(
            0,
            TradeOffChart("Quality, cost and latency", (*points, *[baseline] * bool(usd or ms)), -choice.margin.value),
        )
    if labelled := [one.candidate.arm for one in ranked if stated_change(one) != one.difference]:
        blocks.append(Paragraph(f"The change allows for people's labels on {', '.join(labelled)}.", quiet=True))
    return Section("The candidates", (*blocks, Paragraph(_SHARED_RISK.format(count=len(ranked)), quiet=True)))


def reasons(choice: Choice) -> Section:
    notices = (
        Notice(
            f"{one.candidate.arm}: {one.decision}",
            " ".join([*one.reasons, *one.warnings]),
            DECISION_TONES[one.decision],
        )
        for one in sorted(choice.candidates, key=lambda one: _rank(choice, one))
    )
    return Section("Why", tuple(notices))


def _rank(choice: Choice, one: Comparison) -> tuple[bool, int, bool, float]:
    cost, change = measure_of(one, "cost"), stated_change(one)
    order = cost.candidate.estimate if cost else -change.estimate if change else 0
    return one.candidate.arm != choice.recommended, _ORDER.index(one.decision), was_dropped(one), order


def _costs(one: Comparison, side: str) -> tuple[Interval | None, Interval | None]:
    cost, latency = (getattr(measure_of(one, name), side, None) for name in ("cost", "latency_p50"))
    return cost, latency


def _remarks(choice: Choice, one: Comparison) -> str:
    arm = one.candidate.arm
    remarks = {
        "recommended": arm == choice.recommended,
        "best": arm == choice.best and sum(other.decision == "PASS" for other in choice.candidates) > 1,
        f"dropped after {wording.count(one.n, 'case')}": was_dropped(one),
        f"beaten by {choice.beaten_by.get(arm)}": arm in choice.beaten_by,
    }
    return "; ".join(remark for remark, holds in remarks.items() if holds)
