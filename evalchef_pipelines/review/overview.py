"""The overview: decisions, the quality trend, calibration, coverage, spend and memos."""

from contextlib import suppress
from functools import lru_cache

from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from evalchef_pipelines.calibration import Calibration
from evalchef_pipelines.errors import EvalChefError
from evalchef_pipelines.memo.document import Block, IntervalChart, IntervalRow
from evalchef_pipelines.memo.page import block_html
from evalchef_pipelines.review.rendering import PageRequest, RefusedError

MOST_MEMOS = 20

# A memo's file can be edited, so it gets no script and none of this page's rights.
_MEMO_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def show(request: PageRequest) -> Response:
    project, config = request.project, request.config
    with request.reviewer() as reviewer:
        if reviewer.has_unread_labels:
            with suppress(EvalChefError):  # the decision then shows as out of date, and its button gives the fault
                reviewer.decide()
        waiting, pace = reviewer.labels.waiting(), reviewer.pace()
    with suppress(EvalChefError):
        project.memos()  # any that labels have overtaken is written again
    return request.page(
        "overview.html",
        waiting=waiting,
        pace=pace,
        updatable=reviewer.updatable_inputs,
        asking={one.comparison.name: one for one in project.label_progress() if one.waiting},
        decisions=project.gate(check_arms=False).cases,
        to_confirm=len(project.mined_cases()),
        trend=project.trend() if config.traffic else None,
        calibration=(calibration := calibration_of(request)),
        stage=project.stage(calibration),
        coverage=project.stored_coverage() if config.traffic and config.suite else None,
        spend=project.spend(),
        memos=[memo for memo in project.stored_memos() if memo.is_current],
        most_memos=MOST_MEMOS,
        drawn=lambda block: _drawn(block, config.project.language),
        IntervalChart=IntervalChart,
        IntervalRow=IntervalRow,
    )


def update_decisions(request: PageRequest) -> Response:
    """For labels that came some other way than through this page or an import."""
    with request.reviewer() as reviewer:
        reviewer.decide()
    return request.go_to("/")


def show_memo(request: PageRequest) -> Response:
    """Only a memo that the store has recorded, so the address never becomes a path."""
    stem = request.path.removeprefix("/memos/")
    memo = next((memo for memo in request.project.stored_memos() if memo.stem == stem), None)
    if memo is None:
        raise RefusedError("no_memo", 404)
    return HTMLResponse(request.project.memo_page(memo), headers={"Content-Security-Policy": _MEMO_POLICY})


def calibration_of(request: PageRequest) -> Calibration | None:
    """From the labels as they stand, so that one given a second ago counts. None where nothing gives verdicts."""
    return request.project.calibrate() if request.config.judge or request.config.checks else None


@lru_cache(maxsize=32)
def _drawn(block: Block, language: str) -> Markup:
    """Drawing a chart is most of the page's cost, and its data changes once a day."""
    return block_html(block)
