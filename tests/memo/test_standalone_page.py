"""The page that needs no install, in a browser with the network off."""

import numpy as np
import polars as pl
import pytest

import evalchef_pipelines as evalchef
from evalchef_pipelines import stats
from tests.support.browser import PHONE, chromium, expect, visit

in_browser = pytest.mark.services

PASTE = """([text, settings]) => {
  const set = (id, value, event) => {
    const field = document.getElementById(id);
    field.value = value;
    field.dispatchEvent(new Event(event, { bubbles: true }));
  };
  set("cells", text, "input");
  for (const [id, value] of Object.entries(settings)) set(id, value, "change");
  const shown = document.getElementById("decision");
  if (!shown) return document.getElementById("problem").textContent;
  return { ...shown.dataset, decision: shown.firstChild.textContent };
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, tmp_path):
    with visit(browser, "about:blank", PHONE) as seen:
        seen.page.context.set_offline(True)
        url = evalchef.page(tmp_path / "compare.html").as_uri()
        seen.page.goto(url)
        yield seen.page
        assert (seen.requests, seen.errors, seen.scrolls_sideways()) == ([url], [], False)


def paste(page, text, **settings):
    return page.evaluate(PASTE, [text, settings])


def assert_same(shown, found, about=None):
    assert shown["decision"] == found.decision, about
    ends = {name: float(shown[name]) for name in ("estimate", "low", "high") if name in shown}
    assert ends == pytest.approx(found.difference.to_dict() if found.difference else {}, abs=1e-6), about


def seeded_table(seed):
    """Verdicts, scores or answers; paired or not; with repeats, gaps, conversations and repeated questions."""
    random = np.random.default_rng(seed)
    size, kind = int(random.choice([1, 2, 12, 60, 200, 400])), random.choice(["verdicts", "scores", "answers"])
    ease, change = random.beta(3, 1, 2 * size), random.choice([0.1, 0.02, 0, -0.08, -0.3])
    shift, gaps = int(size * random.choice([0, 0, 0, 0.03, 0.45, 0.55, 1])), random.choice([0, 0, 0.005, 0.03, 0.2])
    arms = []
    for arm, start, lift in (("old", 0, 0), ("new", shift, change)):
        items = np.repeat(np.arange(start, start + size), random.integers(1, random.choice([2, 2, 4]), size))
        scores = np.clip(ease[items] + lift + random.normal(0, 0.1, len(items)), 0, 1).round(2)
        arms.append(
            pl.DataFrame({"item": items, "arm": arm, "score": scores if kind == "scores" else (scores > 0.5) * 1.0})
        )
    table = pl.concat(arms).sample(fraction=1, shuffle=True, seed=seed)
    is_kept = pl.Series(random.random(len(table)) >= gaps) | table["arm"].is_first_distinct()
    if kind == "answers":
        answers = pl.when(pl.col("score") == 1).then(pl.lit(" Yes.")).otherwise(pl.lit('no, "never"\nat all'))
        table = table.select("item", "arm", output=pl.when(is_kept).then(answers), reference=pl.lit("yes"))
    else:
        table = table.with_columns(score=pl.when(is_kept).then("score"))
    if random.random() < 0.25:
        table = table.with_columns(conversation=pl.when(pl.col("item") % 7 > 0).then(pl.col("item") // 5))
    if random.random() < 0.25:
        table = table.with_columns(input=pl.format("Question {}", pl.col("item") % int(random.choice([20, 50]))))
    if random.random() < 0.1:
        table = table.with_columns(item=pl.when(pl.col("item") % 50 != 49).then("item"))
    return table, "accuracy" if kind == "answers" else None, float(random.choice([2, 5, 10]))


@in_browser
def test_it_decides_as_compare_does_on_seeded_tables(page):
    codes, decisions = set(), set()
    for seed in range(200):
        table, metric, margin = seeded_table(seed)
        found = evalchef.compare(table, baseline="old", candidate="new", metric=metric, margin=margin / 100)
        assert_same(paste(page, table.write_csv(separator="\t,;"[seed % 3]), margin=margin), found, seed)
        codes |= {finding["code"] for finding in found.to_dict()["findings"]}
        decisions.add(found.decision)
    assert decisions == {"PASS", "FAIL", "BLIND"}
    assert codes >= {"missing_rows", "loss_on_scored_rows", "few_requests", "unpaired", "unmatched_rows"}


@in_browser
def test_it_decides_as_compare_does_on_a_real_swap(page, public_data, tmp_path):
    table = pl.read_parquet(public_data / "llmdrift/prime.parquet")
    (tmp_path / "prime.csv").write_text(table.write_csv(), encoding="utf-16")
    page.set_input_files("#file", tmp_path / "prime.csv")
    for arms in (("gpt-4-0314", "gpt-4-0613"), ("gpt-3.5-turbo-0301", "gpt-3.5-turbo-0613")):
        page.select_option("#baseline", arms[0])
        page.select_option("#candidate", arms[1])
        found = evalchef.compare(
            table, baseline=arms[0], candidate=arms[1], arm="system", item="item_id", score="correct"
        )
        shown = page.locator("#decision").evaluate("shown => ({...shown.dataset, decision: shown.className})")
        assert_same(shown, found)
        assert page.locator("#groups td").all_inner_texts()[:4] == [
            "Worse",
            str(found.lost),
            "Better",
            str(found.gained),
        ]


@in_browser
def test_columns_of_repeats_give_the_stable_and_unstable_groups(page):
    runs = np.random.default_rng(1).random((120, 6)) < np.linspace(0, 1, 120)[:, None] + [0, 0, 0, -0.3, -0.3, -0.3]
    lines = ["\t".join([f"q{number}", "b", *np.where(row, "B", "c")]) for number, row in enumerate(runs)]
    shown = paste(page, "\n".join(["Case\tKey\tm-a 1\tm-a 2\tm-a 3\tm-b 1\tm-b 2\tm-b 3", *lines]))
    found = stats.compare_repeats(runs[:, :3], runs[:, 3:])
    counts = [int(cell) for cell in page.locator("#groups td").all_inner_texts()[1::2]]
    assert counts == [len(found.regressed), len(found.improved), runs.all(1).sum(), (~runs).all(1).sum(), found.flaky]
    assert (shown["decision"], found.regressed != ()) == ("FAIL", True)
    expect(page.locator("#groups")).to_contain_text(f"about {found.by_chance:.1f} cases")
    expect(page.locator("#cases td").first).to_have_text(f"q{found.regressed[0]}")


@in_browser
def test_pasted_markup_stays_text(page):
    markup = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
    paste(page, f"item\tarm\tanswer\tkey\t{markup}\n{markup}\t{markup}\ta\ta\t{markup}\n{markup}\tnew\t{markup}\ta")
    for part in ("#columns", "#versions", "#decision", "#cases"):
        expect(page.locator(part)).to_contain_text(markup)
    assert markup in paste(page, f"item,old,new\n1,1,{markup}")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


@in_browser
def test_bad_input_names_its_cause_and_leaves_no_result(page):
    for text, cause in {
        "item,old,new\n1,1,maybe": 'Row 2, column "new": "maybe" is not a score',
        "item,old,new\n\n1,4,5": 'Row 3, column "old": "4" is outside 0 to 1',
        "q1\t1\t0\nq2\t1\t1": "The first row holds results",
        "item,old,new\n1,0,5,1": "Row 2 has more cells",
        "item,arm,score\n1,old,1\n1,new,1\n2,,0": "Row 4 names no version",
        "item,arm,score\n1,old,1\n1,new,1\n2,NEW,0": "only in case",
        "item,arm,score\n1,old,1": "two different versions",
        "item,arm,score,pin\n1,old,1,a\n1,new,1,b": "several pins",
        "item,arm,points\n1,old,1\n1,new,1": "Mark the column of scores",
        "just words": "a row of headings",
    }.items():
        assert paste(page, "item;old;new\r\n1;0,5;25%\r\n")["estimate"] == "-0.25"
        assert cause in paste(page, text)


def test_the_command_writes_the_page_and_spares_other_files(cli, tmp_path):
    assert cli("page", tmp_path / "new/compare.html", "--json").json["file"] == str(tmp_path / "new/compare.html")
    assert "takes scores at face value" in (tmp_path / "new/compare.html").read_text("utf-8")
    (tmp_path / "results.csv").write_text("mine")
    assert (cli("page", tmp_path / "results.csv").code, (tmp_path / "results.csv").read_text()) == (2, "mine")
