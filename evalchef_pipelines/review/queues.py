"""The two queues: answers to label, and mined cases to confirm.

A row's page is given `Item`s alone, which hold neither the judge's verdict nor the arm. Nor does it say which way an
open comparison leans. The verdict on a mined case is hidden too, since the same row may come up for a label.
"""

from contextlib import suppress

from starlette.background import BackgroundTask
from starlette.responses import Response

from evalchef_pipelines.errors import EvalChefError, NoVerdictsError
from evalchef_pipelines.labels.assignments import SKIP
from evalchef_pipelines.labels.screens import GivenLabel
from evalchef_pipelines.review.overview import calibration_of
from evalchef_pipelines.review.rendering import PageRequest, RefusedError

LONGEST_NOTE = 2000
LONGEST_REFERENCE = 50_000
SIDES = ("", "_b")
"""The ends of the field names of a screen's first and second answer."""
_LONGEST_NAME = 1000


def show_row(request: PageRequest) -> Response:
    with request.reviewer() as reviewer:
        progress = reviewer.progress()
        asking = [one for one in progress if one.waiting]
        shared = {"asking": asking, "pace": reviewer.pace(), "undone": request.field("undone")}
        if ended := reviewer.just_ended(progress):
            left, session = len(reviewer.labels.waiting()), reviewer.labels.session()
            return request.page("settled.html", ended=ended, left=left, session=session, **shared)
        screen = reviewer.labels.next_screen()
        shared |= {"screen": screen, "session": screen.session, "left": len(screen.waiting)}
        if not screen.items:
            response = request.page("labelled.html", calibration=calibration_of(request), **shared)
        else:
            question = reviewer.question(screen.items[0]) if screen.items[0].kind == "preference" else None
            shared |= {"guide": reviewer.guide(), "question": question, "longest_note": LONGEST_NOTE, "sides": SIDES}
            response = request.page("label.html", **shared)
        if reviewer.has_unread_labels:
            response.background = BackgroundTask(_catch_up, request)
    return response


def _catch_up(request: PageRequest) -> None:
    with suppress(EvalChefError), request.reviewer() as reviewer:  # the end of the round decides again, and shows it
        reviewer.catch_up()


def answer_row(request: PageRequest) -> Response:
    given = _given(request)
    with request.reviewer() as reviewer:
        rubric = reviewer.guide().rubric
        for one in given:
            for name in filter(None, (one.criterion, *one.marks)):
                if one.answer != SKIP and (rubric is None or name not in rubric.criteria):
                    raise RefusedError("no_criterion", name=name)
        if not all(one.answer or one.marks for one in given):
            raise RefusedError("no_verdict")
        # A row that is undone comes back with its note and its marks, and without the verdict that was a mistake.
        reviewer.answer(given, {one.key: _draft(one) | {"answer": ""} for one in given})
    return request.go_to("/label")


def keep_row_draft(request: PageRequest) -> Response:
    with request.reviewer() as reviewer:
        reviewer.labels.keep_drafts({one.key: _draft(one) for one in _given(request)})
    return Response(status_code=204)


def undo_row(request: PageRequest) -> Response:
    with request.reviewer() as reviewer:
        reviewer.undo(request.field("key"))
    return request.go_to("/label", undone=request.field("key"))


def draw_rows(request: PageRequest) -> Response:
    name = request.field("comparison", _LONGEST_NAME)
    try:
        drawn = request.project.plan_labels(comparison=name)
    except NoVerdictsError:
        raise RefusedError("no_verdicts", name=name) from None
    if not drawn:
        raise RefusedError("asks_nothing" if name else "all_labelled", name=name)
    return request.go_to("/label")


def _given(request: PageRequest) -> list[GivenLabel]:
    given, is_skip = [], bool(request.field("skip")) or request.field("answer") == SKIP
    for side in SIDES if request.field("key_b") else SIDES[:1]:
        prefix, criterion = f"mark{side}.", request.field(f"criterion{side}", _LONGEST_NAME)
        marks = {name.removeprefix(prefix): request.field(name) for name in request.form if name.startswith(prefix)}
        answer = SKIP if is_skip else "fail" if criterion else request.field(f"answer{side}")
        note = request.field(f"note{side}", LONGEST_NOTE)
        given.append(GivenLabel(request.field(f"key{side}"), answer, note, criterion, marks))
    return given


def _draft(one: GivenLabel) -> dict[str, str]:
    return {"answer": one.answer, "note": one.note, **{f"mark.{name}": mark for name, mark in one.marks.items()}}


def show_case(request: PageRequest) -> Response:
    with request.reviewer() as reviewer:
        screen = reviewer.cases.next_screen()
    shared = {"screen": screen, "session": screen.session, "left": screen.left, "undone": request.field("undone")}
    return request.page("case.html" if screen.case else "decided.html", longest=LONGEST_REFERENCE, **shared)


def answer_case(request: PageRequest) -> Response:
    reference = request.field("reference", LONGEST_REFERENCE)
    with request.reviewer() as reviewer:
        reviewer.cases.answer(request.field("key"), request.field("answer"), reference)
    return request.go_to("/cases")


def keep_case_draft(request: PageRequest) -> Response:
    with request.reviewer() as reviewer:
        reviewer.cases.keep_draft(request.field("key"), request.field("reference", LONGEST_REFERENCE))
    return Response(status_code=204)


def undo_case(request: PageRequest) -> Response:
    with request.reviewer() as reviewer:
        reviewer.cases.undo(request.field("key"))
    return request.go_to("/cases", undone=request.field("key"))
