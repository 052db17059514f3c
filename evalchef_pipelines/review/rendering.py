"""One request as the pages see it, and the rendering of their replies."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from starlette.responses import HTMLResponse, RedirectResponse, Response

from evalchef_pipelines.api import OpenProject
from evalchef_pipelines.config import Config
from evalchef_pipelines.decisions.reviewing import Reviewer
from evalchef_pipelines.labels.transcripts import answer_turn, conversation_turns, request_turns
from evalchef_pipelines.languages import speaking, translate
from evalchef_pipelines.memo import escaping
from evalchef_pipelines.memo.document import DECISION_TONES
from evalchef_pipelines.memo.page import html_environment
from evalchef_pipelines.review import text
from evalchef_pipelines.review.access import link
from evalchef_pipelines.review.differences import mark_differences

_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n")
_COMMAND_LINE = re.compile(r"`evalchef |(?<!\S)--[a-z]")


class RefusedError(Exception):
    """A request that the page turns down. `problem.html` has a sentence for each code."""

    def __init__(self, code: str, status: int = 400, **facts: object) -> None:
        self.code, self.status, self.facts = code, status, facts


@dataclass(frozen=True)
class PageRequest:
    project: OpenProject
    config: Config
    mount: str
    """The path that the page is served under. Empty at the root."""
    path: str
    """Below `mount`."""
    person: str
    """Empty until a visitor from another machine gives a name."""
    browser: str
    form: Mapping[str, str]
    """With the fields of the query."""
    is_one_of_several: bool = False

    def field(self, name: str, longest: int = 200) -> str:
        typed = escaping.printable(self.form.get(name, "")).strip()
        if len(typed) > longest:
            raise RefusedError("too_long", length=len(typed), limit=longest)
        return typed

    def reviewer(self) -> AbstractContextManager[Reviewer]:
        return self.project.reviewer(self.person, self.browser)

    def url(self, path: str, **query: str) -> str:
        """Every link, form and redirect gets its address here."""
        return link(self.mount, path, query)

    def go_to(self, path: str, **query: str) -> Response:
        return RedirectResponse(self.url(path, **query), 303)

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        with speaking(self.config.project.language):
            return HTMLResponse(TEMPLATES.get_template(template).render(request=self, url=self.url, **values), status)


def without_commands(message: str) -> str:
    """The sentences that are of use to someone who has no command line."""
    return " ".join(said for said in _SENTENCE_END.split(message.strip()) if not _COMMAND_LINE.search(said))


TEMPLATES = html_environment("evalchef_pipelines.review")
TEMPLATES.filters.update(
    number=lambda count: translate(f"{count:,}"),
    text=text.text_html,
    value=text.value_html,
    markdown=text.markdown_html,
    preview=text.preview,
    direction=text.direction,
    request_turns=request_turns,
    answer_turn=answer_turn,
    conversation_turns=conversation_turns,
    without_commands=without_commands,
    part_kind=lambda part: type(part).__name__,
)
TEMPLATES.tests.update(reformatted=text.is_reformatted)
TEMPLATES.globals.update(mark_differences=mark_differences, tones=DECISION_TONES, zip=zip)
