"""Explore, where answers are shown with their verdicts, and the page of failure modes."""

from dataclasses import asdict, fields

from starlette.responses import Response

from evalchef_pipelines.failures.exploring import UNEXPLAINED, RowFilter
from evalchef_pipelines.review.queues import LONGEST_NOTE
from evalchef_pipelines.review.rendering import PageRequest

_LONGEST_FIELD = 1000


def show_rows(request: PageRequest) -> Response:
    wanted = RowFilter(*(request.field(one.name, _LONGEST_FIELD) for one in fields(RowFilter)))
    query = {name: value for name, value in asdict(wanted).items() if value}
    with request.project.explorer(request.person) as explorer:
        # With no search, nothing is shown: to see a verdict is to lose that row as a blind one.
        found = explorer.find(wanted, request.field("after", _LONGEST_FIELD)) if request.form else None
        shown = {"explorer": explorer, "wanted": wanted, "query": query, "unexplained": UNEXPLAINED}
        return request.page("explore.html", found=found, **shown)


def show_row(request: PageRequest) -> Response:
    with request.project.explorer(request.person) as explorer:
        row = explorer.read(request.field("part", _LONGEST_FIELD), request.field("row"))
    return request.page("row.html", row=row, is_saved=bool(request.field("saved")), longest_note=LONGEST_NOTE)


def label_row(request: PageRequest) -> Response:
    part, row = request.field("part", _LONGEST_FIELD), request.field("row")
    with request.project.explorer(request.person) as explorer:
        explorer.label(part, row, request.field("answer"), request.field("note", LONGEST_NOTE))
    return request.go_to("/explore/row", part=part, row=row, saved="1")


def show_modes(request: PageRequest) -> Response:
    project = request.project
    found = project.stored_failures()
    return request.page("modes.html", found=found, modes=project.failure_modes(), unexplained=UNEXPLAINED)


def find_modes(request: PageRequest) -> Response:
    request.project.failures()
    return request.go_to("/modes")


def edit_mode(request: PageRequest) -> Response:
    texts = {name: request.field(name, _LONGEST_FIELD) or None for name in ("name", "description", "merge_into")}
    request.project.edit_mode(request.field("mode"), **texts, drop=bool(request.field("drop")))
    return request.go_to("/modes")
