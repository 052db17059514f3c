"""The sections of a memo that say how far to rely on it: the judge, repeats, the last memo and the method."""

from collections.abc import Callable, Sequence

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.result import ArmReliability, Basis, Comparison, EvidenceFile, PassK, Previous
from evalchef_pipelines.memo.document import Block, Cell, Figure, Figures, Notice, Paragraph, Section, TextTable
from evalchef_pipelines.stats import detectable_from_interval

_BASES: dict[Basis, str] = {
    "scores": "The scores, taken as they are",
    "checks": "Fixed checks, with no model's opinion",
    "judge": "The judge's verdicts",
    "labels": "People's labels",
    "calibration": "The judge's verdicts, and its calibration against people's labels on other answers",
}
_INPUTS = {
    "settings": "this comparison's settings",
    "config": "the project's settings",
    "judge": "the judge or the checks",
    "rows": "the answers or their verdicts",
    **dict.fromkeys(("labels", "labels given"), "people's labels"),
    "calibration": "the judge's calibration",
}


def trust(comparison: Comparison) -> Section:
    title = "How far the judge can be trusted"
    found = comparison.trust
    if found is None:
        return Section(title, ())
    blocks: list[Block] = []
    if found.favours:
        arm = comparison.baseline.arm if found.favours == "baseline" else comparison.candidate.arm
        text = f"Set beside people's labels, it is kinder to {arm} than to the other. Do not go by its figures alone."
        blocks.append(Notice(f"The judge favours the {found.favours}", text, "bad"))
    rates = {"Good answers that it passes": found.tpr, "Bad answers that it catches": found.tnr}
    figures = [rate_figure(label, rate) for label, rate in rates.items() if rate]
    if found.kappa:
        remark = f"likely {wording.between(found.kappa, wording.decimal)}; 0 is chance, 1 is perfect"
        figures.append(Figure("Agreement with people (kappa)", wording.decimal(found.kappa.estimate), remark))
    needed = f"of the {found.labels_needed:,} needed" if found.labels < found.labels_needed else "in this comparison"
    figures.append(Figure("Answers labelled by people", f"{found.labels:,}", needed))
    return Section(title, (*blocks, Paragraph(found.text), Figures(tuple(figures))))


def repeated_runs(comparison: Comparison) -> Section:
    found = comparison.reliability
    return pass_k_section(found.arms, found.difference) if found else pass_k_section(())


def pass_k_section(arms: Sequence[ArmReliability], changes: Sequence[PassK] = ()) -> Section:
    title = "How reliably it passes"
    if not arms:
        return Section(title, ())
    columns = [{one.k: _pass_k_cell(one, wording.percent) for one in arm.pass_k} for arm in arms]
    columns += [{one.k: _pass_k_cell(one, wording.change) for one in changes}] * bool(changes)
    rows = tuple(
        (Cell(f"pass^{k}"), *(column.get(k, Cell(wording.UNKNOWN)) for column in columns))
        for k in range(1, max(len(arm.pass_k) for arm in arms) + 1)
    )
    header = ("Runs that must all pass", *(arm.arm for arm in arms), *["Change, points"] * bool(changes))
    meaning = (
        "pass^k is the chance that k runs of the same item all pass. The faster it falls, the more the app varies from "
        "run to run. These figures are as scored, cover only the items that were repeated, and decide nothing."
    )
    unscored = sum(arm.unscored for arm in arms)
    gaps = [Paragraph(f"Runs left out for lack of a verdict: {unscored:,}.", quiet=True)] * bool(unscored)
    return Section(title, (TextTable(header, rows), Paragraph(meaning, quiet=True), *gaps))


def _pass_k_cell(figure: PassK, write: Callable[[float], str]) -> Cell:
    return Cell(write(figure.estimate), f"{wording.between(figure, write)}; {wording.count(figure.items, 'item')}")


def since_last_memo(comparison: Comparison) -> Section:
    title = "Since the last memo"
    previous = comparison.previous
    if previous is None:
        return Section(title, ())
    rows = []
    for label, each in (("Before", previous), ("Now", comparison)):
        change = Cell(wording.UNKNOWN)
        if each.difference:
            change = Cell(wording.change(each.difference.estimate), wording.between(each.difference, wording.change))
        when = wording.moment(each.decided_at) if each.decided_at else ""
        rows.append((Cell(label, when), each.decision, change, f"{each.n:,}"))
    columns = ("Memo", "Decision", "Change as scored, points", "Pairs" if comparison.paired else "Answers")
    return Section(title, (Paragraph(what_changed(comparison, previous)), TextTable(columns, tuple(rows))))


def what_changed(comparison: Comparison, previous: Previous) -> str:
    said = [f"The decision went from {previous.decision} to {comparison.decision}."]
    if previous.decision == comparison.decision:
        said = [f"The decision is still {comparison.decision}."]
    if previous.margin is not None and previous.margin != (margin := comparison.margin.value):
        moved = "raised" if margin > previous.margin else "lowered"
        said.append(
            f"The loss that you accept was {moved} from {wording.points(previous.margin)} to {wording.points(margin)}."
        )
    if inputs := dict.fromkeys(_INPUTS.get(name, f"the {name}") for name in previous.changed):
        said.append(f"What changed: {', '.join(inputs)}.")
    return " ".join(said)


def method(comparison: Comparison) -> Section:
    blocks: list[Block] = []
    if comparison.provisional:
        left = f" for {wording.count(comparison.window.days_left, 'more day')}" if comparison.window else ""
        text = f"Traffic is still being gathered{left}. Until then the ranges are wider, and the decision can change."
        blocks.append(Paragraph(text))
    digests = {"Labels": comparison.labels_digest, "Judge and checks (pin)": comparison.pin}
    hashes = evidence_table(comparison.files)
    others = tuple((label, Cell(digest, code=True)) for label, digest in digests.items() if digest)
    blocks += [
        TextTable(("Method", ""), tuple(_facts(comparison))),
        TextTable(hashes.columns, (*others, *hashes.rows), hashes.folded),
    ]
    return Section("Method and evidence", tuple(blocks))


def evidence_table(files: Sequence[EvidenceFile]) -> TextTable:
    rows = [(Cell(file.part, file.table), Cell(file.digest, code=True)) for file in files]
    return TextTable(("Evidence", "Hash"), tuple(rows), folded="Hashes of the evidence")


def _facts(comparison: Comparison) -> list[tuple[str, str]]:
    facts = []
    for side, arm in (("baseline", comparison.baseline), ("candidate", comparison.candidate)):
        parts = [arm.arm, wording.count(arm.n, "answer")]
        if arm.distinct_requests:
            parts.append(wording.count(arm.distinct_requests, "distinct request"))
        if comparison.window:
            parts.append(wording.days(*getattr(comparison.window, side)))
        if arm.interval and comparison.binary:
            parts.append(f"pass rate likely {wording.between(arm.interval, wording.percent)}")
        if arm.corrected_rate:
            likely = wording.between(arm.corrected_rate, wording.percent)
            parts.append(f"people would pass {wording.percent(arm.corrected_rate.estimate)} ({likely})")
        facts.append((side.capitalize(), " · ".join(parts)))
    facts.append(("Loss accepted", wording.points(comparison.margin.value)))
    if comparison.unscored:
        unpaid = f", {comparison.deferred:,} of them still to be judged" if comparison.deferred else ""
        facts.append(("Without a verdict", f"{wording.count(comparison.unscored, 'answer')}{unpaid}"))
    if comparison.difference is None:
        return facts
    on_grades = any(grade.decides for grade in comparison.grades)
    basis = "The judge's grades" if on_grades else _BASES[comparison.basis]
    if comparison.basis == "labels" and not comparison.is_labelled:
        basis = "Both arms gave the same text" if comparison.corrected else "Too few answers have a label so far"
    facts.append(("Rests on", basis))
    design = "paired" if comparison.paired else "unpaired"
    groups = f", in {wording.count(comparison.clusters, 'group')} of related rows" if comparison.clusters else ""
    facts.append(("Likely ranges", f"{comparison.confidence * 100:g}% confidence for the change; {design}{groups}"))
    if comparison.p_value is not None:
        facts.append(
            ("p-value, as scored", "under 0.001" if comparison.p_value < 0.001 else f"{comparison.p_value:.3f}")
        )
    label, detectable = "Sensitivity, as scored" if comparison.evidence else "Sensitivity", comparison.detectable
    if comparison.basis == "labels" and comparison.corrected and comparison.is_labelled:
        label = "Sensitivity of the labels"
        detectable = detectable_from_interval(comparison.corrected, level=comparison.confidence)
    if detectable is not None and detectable < 1:
        facts.append((label, f"A change of {wording.points(detectable)} is found four times in five"))
    return facts


def rate_figure(label: str, rate: wording.Span) -> Figure:
    return Figure(label, wording.percent(rate.estimate), f"likely {wording.between(rate, wording.percent)}")
