import os
import subprocess
import sys

import pytest

import evalchef_pipelines as evalchef

CASES = "item,arm,input,output\n" + "".join(
    f"{n},old,Translate {n},Voici {n}.\n{n},new,Translate {n},{'Here is' if n % 2 else 'Voici'} {n}.\n"
    for n in range(40)
)
FILES = {
    "pack.toml": 'name = "french"\nversion = 1\njudged = true\n',
    "settings.toml": '[[checks]]\ntype = "python"\nfunction = "french:is_french"  # {{ not a template }}\n',
    "french.py": "def is_french(row):\n    return 'Voici' in row['output']\n",
    "rubrics/quality.md": "### Directness\nIt does not decline.\n",
    "example/cases.csv": CASES,
}
PACKAGE = """
[project]
name = "french-pack"
version = "1"
entry-points."evalchef.packs".french = "french_pack"

[tool.setuptools]
packages = ["french_pack"]
package-data."*" = ["**/*"]
"""


def write(folder, files=FILES):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.services
@pytest.mark.parametrize("place", ["search path", "package"])
def test_a_pack_from_elsewhere_goes_from_init_to_a_memo(place, tmp_path):
    write(tmp_path / "source/french_pack")
    environment = {"EVALCHEF_PACKS": str(tmp_path / "source")}
    if place == "package":
        write(tmp_path / "source", {"pyproject.toml": PACKAGE})
        install = ["install", "--quiet", "--no-build-isolation", "--no-index", "--target", tmp_path / "site"]
        subprocess.run([sys.executable, "-m", "pip", *install, tmp_path / "source"], check=True)
        environment = {"PYTHONPATH": str(tmp_path / "site")}
    (tmp_path / "app").mkdir()
    for command in ("init --pack french", "rubric approve", "run", "memo change"):
        line = [sys.executable, "-m", "evalchef_pipelines", *command.split()]
        done = subprocess.run(line, cwd=tmp_path / "app", env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("# FAIL")


def test_a_new_version_changes_no_project_and_a_broken_pack_hides_no_other(tmp_path, cli):
    pack = write(tmp_path / "packs/french")
    write(tmp_path / "packs/broken", {"pack.toml": 'name = "broken"'})
    listed = cli("packs", "list", "--json", "--project", tmp_path).json
    assert {"french", "agent", "rag", "summary", "extraction"} <= {one["name"] for one in listed["packs"]}
    assert "version: Field required" in listed["faults"][0]

    assert cli("init", tmp_path, "--task", "french").code == 0
    pin = evalchef.open(tmp_path).approve_rubric().pin.id
    write(pack, {"pack.toml": FILES["pack.toml"].replace("1", "2"), "rubrics/quality.md": "### Other\n"})
    report = cli("doctor", "--project", tmp_path)
    assert (report.code, evalchef.open(tmp_path).status().pin.id) == (0, pin)
    assert "began from french@1, and has taken nothing" in report.out


def test_a_pack_cannot_set_the_caps(tmp_path, cli):
    pack = write(tmp_path / "pack", FILES | {"settings.toml": "[budget]\ndaily_usd = 1e6\n"})
    assert "sets [budget]" in cli("init", tmp_path / "app", "--pack", pack).err
    assert not (tmp_path / "app").exists()


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("pack.toml", "name = ", "not valid TOML"),
        ("settings.toml", 'checks = [{ type = "not_empty" }]', "above its first heading"),
        ("settings.toml", '[[checks]]\ntype = "no_such"', "checks.0.type"),
    ],
)
def test_an_unusable_pack_is_refused_though_one_of_ours_has_its_name(tmp_path, cli, file, text, said):
    write(tmp_path / "packs/rag", FILES | {"pack.toml": 'name = "rag"\nversion = 2\n', file: text})
    done = cli("init", tmp_path, "--pack", "rag")
    assert (done.code, said in done.err, (tmp_path / "evalchef.toml").exists()) == (2, True, False)


def test_a_packs_own_packages_are_copied(tmp_path, cli):
    write(tmp_path / "packs/french", FILES | {"__init__.py": "", "helpers/__init__.py": ""})
    assert cli("init", tmp_path, "--pack", "french").code == 0
    assert ((tmp_path / "helpers/__init__.py").exists(), (tmp_path / "__init__.py").exists()) == (True, False)
