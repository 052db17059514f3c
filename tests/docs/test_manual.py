"""The manual says nothing that the code does not do."""

import re
import tomllib
from pathlib import Path

import pytest

from evalchef_pipelines.cli.contract import FOR_PEOPLE, contract
from evalchef_pipelines.errors import ExitCode
from tests.docs import reference

ROOT = Path(__file__).parents[2]
SKILL = ROOT / "evalchef_pipelines/scaffold/templates/SKILL.md"
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md")), ROOT / "deploy/README.md", SKILL]
COMMANDS = {command["name"]: command for command in contract()["commands"]}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_reference_page_is_up_to_date(name):
    assert (reference.DOCS / name).read_text("utf-8") == reference.PAGES[name](), "Run `make docs`."


def test_every_setting_and_command_is_explained():
    assert [
        f"{path}.{key}" for path, *_, keys in reference.sections() for key in keys if not keys[key].description
    ] == []
    assert [name for name, command in COMMANDS.items() if "evalchef" not in command["example"]] == []
    assert [name for name, command in COMMANDS.items() if "--json" not in str(command["parameters"])] == []


def unknown_in(line):
    words = line.split()
    name = next((name for name in (" ".join(words[:2]), words[0]) if name in COMMANDS), None)
    if name is None:
        return [] if any(known.startswith(f"{words[0]} ") for known in COMMANDS) and not words[1:] else [line]
    flags = {flag for one in COMMANDS[name]["parameters"] for flag in (one["name"], *one["aliases"])} | {"--help"}
    return [f"{name} {flag}" for flag in re.findall(r"(?<= )--[a-z0-9-]+", line) if flag not in flags]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "deploy/github-actions.yml"], ids=lambda page: page.name)
def test_commands_and_their_flags_exist(page):
    lines = re.findall(r"(?:`|^|\$ |run: |&& )evalchef ([a-z][^`\n|&#]*)", page.read_text("utf-8"), re.MULTILINE)
    assert [unknown for line in lines for unknown in unknown_in(line)] == []


def test_the_commands_that_messages_suggest_exist():
    sources = [path.read_text("utf-8") for path in (ROOT / "evalchef_pipelines").rglob("*.py")]
    lines = [line for text in sources for line in re.findall(r"`evalchef ([a-z][^`\n|&]*)", text)]
    assert len(lines) > 100
    assert [unknown for line in lines for unknown in unknown_in(line)] == []


def keys_in(table, path, tables):
    for key, value in table.items():
        inner = f"{path}.{key}".strip(".")
        if inner not in tables:
            yield path, key
            continue
        named = value.values() if tables[inner][0].endswith(".NAME]") else value
        for one in [value] if isinstance(named, dict) else named:
            yield from keys_in(one, inner, tables)


@each_page
def test_settings_exist(page):
    tables = {path: (heading, keys) for path, heading, _, keys in reference.sections()}
    anywhere = {key for _, keys in tables.values() for key in keys}
    blocks = re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    used = [found for block in blocks for found in keys_in(tomllib.loads(block), "", tables)]
    assert [(path, key) for path, key in used if key not in (tables[path][1] if path else anywhere)] == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_architecture_names_files_that_exist():
    named = re.findall(
        r"`([a-z_/]+\.py)`",
        "".join((ROOT / name).read_text("utf-8") for name in ("docs/architecture.md", "CONTRIBUTING.md")),
    )
    assert len(named) > 10
    assert [
        name for name in named if not (ROOT / name).exists() and not (ROOT / "evalchef_pipelines" / name).exists()
    ] == []


def test_the_skill_teaches_every_exit_code_and_what_belongs_to_people():
    skill = SKILL.read_text("utf-8")
    assert [code for code in ExitCode if f"| {int(code)} |" not in skill] == []
    assert [name for name in FOR_PEOPLE if name not in COMMANDS] == []
    assert [name for name in FOR_PEOPLE if f"`{name}`" not in skill] == ["label import"]
