"""All that is open in a project and should worry its owner, the worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from evalchef_pipelines import wording
from evalchef_pipelines.comparison.result import Comparison, Resolution
from evalchef_pipelines.memo import changes
from evalchef_pipelines.memo.decision import headline
from evalchef_pipelines.planning.status import Status


class Severity(IntEnum):
    FAILURE = 0
    SUSPECTED_LOSS = 1
    NOT_WATCHED = 2
    UNDECIDED = 3
    WORSE_IN_PLACES = 4


@dataclass(frozen=True)
class Concern:
    severity: Severity
    headline: str
    reasons: tuple[str, ...]
    next_step: str
    wants_labels: bool = False
    summary: str = ""

    @property
    def in_short(self) -> str:
        return self.summary or " ".join(self.reasons)


def concerns_of(status: Status) -> list[Concern]:
    return sorted(_concerns(status), key=lambda concern: concern.severity)


def caveats(case: Resolution) -> list[str]:
    """What must travel with a decision wherever it is quoted."""
    return [*_standing(case), *case.warnings]


def _standing(case: Resolution) -> list[str]:
    said = ["It is provisional: more days are to come."] * case.provisional
    if any(finding.code == "unaudited_loss" for finding in case.findings):
        said.append("Only the judge has looked at these answers.")
    if case.hidden_loss is not None:
        said.append(f"It rests on the judge: labels leave room for a loss of {wording.points(case.hidden_loss)}.")
    return said


def _concerns(status: Status) -> Iterator[Concern]:
    for case in status.gate.cases:
        if concern := _of_case(case):
            yield concern
    for warning in status.gate.warnings:
        step = "Ask whoever runs EvalChef to get the logs read again."
        yield Concern(Severity.NOT_WATCHED, "Monitoring has stopped", (warning,), step)
    if status.hold:
        step = "Ask whoever runs EvalChef to clear that."
        yield Concern(Severity.NOT_WATCHED, "New answers are not being judged", (status.hold,), step)
    if status.pin.model and status.calibration.status == "untrusted":
        said, step = (
            (status.calibration.describe(),),
            "Ask whoever runs EvalChef to mend the rubric or change the judge.",
        )
        yield Concern(Severity.NOT_WATCHED, "The judge cannot be trusted", said, step)


def _of_case(case: Resolution) -> Concern | None:
    if not isinstance(case, Comparison):
        return Concern(Severity.FAILURE, "Quality is under its floor", (case.reasons[0],), case.next_step)
    title, places = headline(case), _weak_places(case)
    if case.decision == "PASS":
        if not places:
            return None
        severity = Severity.WORSE_IN_PLACES
    elif case.decision == "FAIL":
        severity = Severity.FAILURE
    elif case.suspected_loss:
        severity = Severity.SUSPECTED_LOSS
    elif case.difference and case.difference.estimate < -case.margin.value:
        severity, fall = Severity.SUSPECTED_LOSS, wording.points(round(-case.difference.estimate, 2))
        title = f"{case.candidate.arm} scores {fall} lower than {case.baseline.arm} so far, and is undecided"
    else:
        severity = Severity.UNDECIDED
    said = dict.fromkeys([f"{case.name}: {case.reasons[0]}", *places, *changes.largest_fall(case), *caveats(case)[:2]])
    summary = " ".join([f"{case.name}: {case.reasons[0]}", *places * (case.decision == "PASS"), *_standing(case)[:1]])
    return Concern(severity, title, (" ".join(said),), case.next_step, bool(case.labels_wanted), summary)


def _weak_places(case: Comparison) -> list[str]:
    places = [f"{part.column} = {part.value}" for part in case.slices if part.direction == "regression"]
    places += [part.name for part in case.criteria if part.direction == "regression"]
    places += [grade.name for grade in case.grades if grade.direction == "regression" and grade.name not in places]
    more = f" and {len(places) - 3} more" * (len(places) > 3)
    return [f"It is worse on {', '.join(places[:3])}{more}."] if places else []
