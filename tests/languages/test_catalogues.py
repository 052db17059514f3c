import html
import re
from collections import Counter

import pytest
from starlette.testclient import TestClient

import evalchef_pipelines as evalchef
from evalchef_pipelines.languages import speaking, translate
from evalchef_pipelines.languages.translator import FIELD, read_catalogue, translator_for
from evalchef_pipelines.memo import render_html, render_markdown
from evalchef_pipelines.memo.page import document_html
from evalchef_pipelines.review.access import Access
from evalchef_pipelines.review.app import build_app
from tests.languages.extract import LANGUAGES, messages
from tests.memo.results import MARKUP, full
from tests.memo.test_honesty import drawn_comparison
from tests.support import suites
from tests.support.browser import PHONE, chromium, visit

KEPT = re.compile(r"\{\w+\}|%\(\w+\)s|`[^`]*`|</?\w+[^>]*>")
ENGLISH = re.compile(r"\b(the|is|are|of|and|than|that|to|by|with|for|points?|likely|answers?)\b", re.IGNORECASE)


@pytest.fixture(scope="module")
def wanted():
    return [(one,) if isinstance(one, str) else one for one in messages()]


def english_in(page):
    shown = re.sub(r"(?s)<(style|blockquote|code)\b.*?</\1>|<p class=\"why\".*?</p>|`[^`]*`", "", page)
    return {text.strip() for text in html.unescape(re.sub("<[^>]+>", "\n", shown)).splitlines() if ENGLISH.search(text)}


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_message_has_a_translation_with_the_same_fields_and_commands(language, wanted):
    """After a change of wording: `python -m tests.languages.extract`, then fill in the catalogues."""
    catalogue = read_catalogue(language)
    assert {one.id if isinstance(one.id, str) else one.id[0] for one in catalogue if one.id} == {
        one[0] for one in wanted
    }
    for forms in wanted:
        said = catalogue[forms[0]].string
        said = [said] if isinstance(said, str) else said
        assert all(said), forms
        assert len(said) == (catalogue.num_plurals if forms[1:] else 1)
        assert Counter(KEPT.findall(said[-1])) == Counter(KEPT.findall(forms[-1])), forms


def test_each_message_is_recognised_as_itself_and_no_other(wanted):
    spanish = translator_for("es")
    for forms in (forms for forms in wanted if not re.search(r"%\(|\. |^Someone else has", forms[-1])):
        own = spanish.messages.ngettext(*forms, 77) if forms[1:] else spanish.messages.gettext(forms[0])
        assert spanish.message(FIELD.sub("77", forms[-1])) == FIELD.sub("77", own)


def test_plurals_and_numbers_follow_the_language_and_names_stay():
    with speaking("ar"):
        said = [re.sub("[\u2066\u2069]", "", translate(f"{count} answers")) for count in (2, 3, 11)]
        assert said == ["إجابتان", "3 إجابات", "11 إجابة"]
    with speaking("es"):
        assert translate("1,234 answers have no verdict.") == "1.234 respuestas no tienen veredicto."
        assert translate("Go back to Cost, or mend gpt 4.1.") == "Vuelva a Cost, o arregle gpt 4.1."
        assert [translate("12.5%"), translate("3 Jan 2026")] == ["12,5%", "3 ene 2026"]


@pytest.mark.parametrize("language", LANGUAGES)
def test_memos_have_no_english_left_and_markup_stays_text(language):
    decisions = [drawn_comparison(seed)[0] for seed in range(12)]
    with speaking(language):
        memos = [render_html(decisions[0]), *(render_markdown(one).partition("\n### ")[0] for one in decisions)]
        assert "<script" not in render_html(full(MARKUP))
    assert set().union(*map(english_in, memos)) == set()


def test_a_project_has_its_memo_and_page_in_its_language_and_its_json_in_english(make_store):
    rows = suites.as_csv(suites.answers(60, old=lambda i: True, new=lambda i: i % 2))
    settings = suites.SUITE + suites.BUILTIN_JUDGE + suites.comparison_toml()
    store = make_store(settings, {"cases.csv": rows, "rubric.md": suites.RUBRIC})
    reasons = suites.run_suite(store)["change"].reasons
    project = evalchef.open(store.project.root)
    assert project.memos("change")[0].markdown.read_text().startswith("# FAIL")
    make_store(settings.replace("[project]", '[project]\nlanguage = "es"'), root=project.folder)
    assert project.memos("change")[0].markdown.read_text().startswith("# RECHAZADO")
    assert project.gate().cases[0].reasons == reasons
    page = TestClient(build_app(project, Access()), "http://localhost").get("/").text
    assert ('lang="es"' in page, "traducido por un modelo" in page, english_in(page)) == (True, True, set())


@pytest.mark.services
def test_an_arabic_memo_runs_right_to_left_on_a_phone(tmp_path):
    from evalchef_pipelines.memo.decision import comparison_document

    with speaking("ar"):
        (tmp_path / "memo.html").write_text(document_html(comparison_document(drawn_comparison(4)[0])))
    with chromium() as browser, visit(browser, (tmp_path / "memo.html").as_uri(), PHONE) as seen:
        seen.page.screenshot(path=tmp_path / "memo.png", full_page=True)
        assert seen.page.evaluate("getComputedStyle(document.querySelector('h1')).direction") == "rtl"
        assert (seen.scrolls_sideways(), seen.accessibility_faults()) == (False, {})
