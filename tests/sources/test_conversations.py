import json
import random
from datetime import timedelta

import polars as pl
import pytest
import sqlalchemy as sa

from evalchef_pipelines.judging import judge_rows
from evalchef_pipelines.model.joining import joined
from evalchef_pipelines.model.transcript import ToolCall
from evalchef_pipelines.model.transcript_json import transcript_to_json
from evalchef_pipelines.sources import check_sources, days_to_sample, sample_day, sample_days
from evalchef_pipelines.sources.formats.messages import request_in
from evalchef_pipelines.sources.transcripts import transcript_of
from evalchef_pipelines.store import SAMPLES
from tests.sources.logs import DAY, MIDNIGHT, answers, failed, lowest, stored, toml, write_duckdb
from tests.support.agents import as_calls, as_spans, chat, said, used

WHOLE = 'unit = "conversation"\n'
NEXT_DAY = DAY + timedelta(days=1)
LATE = MIDNIGHT + timedelta(hours=23, minutes=59, seconds=30)
TALK = [*chat(("get", {"id": 1})), said("user", "And 2?"), *used("get", {"id": 2}), said("assistant", "Also done.")]


def written(messages):
    return transcript_to_json(request_in(messages))


def at(**later):
    return lambda: MIDNIGHT + timedelta(**later)


def random_exchanges(dice):
    """With much repetition, as in a loop or a run of "yes"."""
    exchanges = []
    for number in range(dice.randint(1, 6)):
        calls = [message for _ in range(dice.randint(0, 3)) for message in used("get", {"id": dice.randint(1, 2)})]
        for place, message in enumerate(calls):
            call_id = f"{number}-{place // 2}"
            (message["tool_calls"][0] if place % 2 == 0 else message)["tool_call_id" if place % 2 else "id"] = call_id
        exchanges.append([said("user", dice.choice(["yes", "no"])), *calls, said("assistant", f"Reply {number}.")])
    return exchanges


HISTORIES = {
    "all of it": lambda earlier: [message for exchange in earlier for message in exchange],
    "no tool calls": lambda earlier: [message for exchange in earlier for message in (exchange[0], exchange[-1])],
    "the last exchange": lambda earlier: earlier[-1] if earlier else [],
    "a summary": lambda earlier: [said("user", f"So far: {len(earlier)}"), earlier[-1][-1]] if earlier else [],
    "none": lambda earlier: [],
}


@pytest.mark.parametrize("history", HISTORIES)
def test_calls_join_to_what_was_said_whatever_history_they_carry(history):
    for seed in range(60):
        exchanges = random_exchanges(random.Random(seed))
        calls = [
            request_in([said("system", "Be brief."), *HISTORIES[history](exchanges[:number]), *exchange[: place + 1]])
            for number, exchange in enumerate(exchanges)
            for place, message in enumerate(exchange)
            if message["role"] == "assistant"
        ]
        whole = [said("system", "Be brief."), *(message for exchange in exchanges for message in exchange)]
        assert transcript_to_json(joined(calls)) == written(whole), seed


def test_a_tidied_reply_a_retry_and_a_changing_system_prompt_repeat_nothing():
    one, two, three = (said("user", text) for text in "123")
    calls = [
        [said("system", "Be brief.\nIt is 9:00."), one, said("assistant", "**A**")],
        [said("system", "Be brief.\nIt is 9:01."), one, said("assistant", "A"), two],
        [said("system", "Be brief.\nIt is 9:01."), one, said("assistant", "A"), two, said("assistant", "**B**")],
        [said("assistant", "A"), two, said("assistant", "B"), three, said("assistant", "**C**")],
    ]
    texts = [turn.parts[0].text for turn in joined(map(request_in, calls)).turns]
    assert texts == ["Be brief.\nIt is 9:00.", "1", "**A**", "It is 9:01.", "2", "**B**", "3", "**C**"]


def test_conversations_are_drawn_by_hash_and_belong_whole_to_the_day_they_began(logs):
    names = [f"c{n}" for n in range(50)]
    calls = [call for name in names for call in as_calls(name, TALK, LATE, latency_ms=100, cost_usd=0.25)]
    store = logs(random.Random(0).sample(calls, len(calls)), WHOLE + "per_day = 10")
    report, following = sample_days(store, [DAY, NEXT_DAY])
    rows = stored(store)
    assert (report.arms, following.arms) == ({"a": {"source_rows": 50, "sampled": 10}}, {})
    assert set(rows["id"]) == lowest(names, 10)
    assert rows.select("transcript", "output", "time", "latency_ms", "cost_usd", "weight").unique().rows() == [
        (written(TALK), "Also done.", LATE, 400, 1, 5)
    ]
    assert "conversation = conversation" in check_sources(store.project)[0]


def test_a_row_a_turn_a_row_a_message_and_one_column_give_one_transcript(logs):
    talk = [said("user", "yes"), said("assistant", "Sure?"), said("user", "yes"), said("assistant", "Done.")]
    turns = answers(2, conversation="c", input="yes", output=lambda n: talk[2 * n + 1]["content"])
    messages = answers(4, conversation="c", role=lambda n: talk[n]["role"], text=lambda n: talk[n]["content"])
    messages = [{**row, "input": None, "output": None, "arm": "a" if n % 2 else None} for n, row in enumerate(messages)]
    column = [{"id": "c", "time": MIDNIGHT, "arm": "a", "messages": json.dumps(talk)}]
    for rows, columns in ((turns, ""), (messages, 'speaker = "role"\nmessages = "text"'), (column, "")):
        store = logs(rows, f"{WHOLE}[traffic.columns]\n{columns}")
        sample_day(store, DAY)
        assert stored(store).select("id", "arm", "transcript").rows() == [("c", "a", written(talk))]


def test_one_waits_until_it_is_idle_and_is_read_again_when_it_resumes(logs):
    first, settings = as_calls("c", TALK[:4], LATE), WHOLE + "lookback_days = 0"
    store = logs(first, settings, clock=at(days=1, minutes=10))
    assert sample_day(store, DAY).dropped == {"still_open": 1}
    assert (len(stored(store)), days_to_sample(store)) == (0, [])

    store = logs(None, settings, root=store.project.root, clock=at(days=1, minutes=45))
    assert days_to_sample(store) == [DAY]
    sample_day(store, DAY)
    assert (stored(store)["transcript"].to_list(), days_to_sample(store)) == ([written(TALK[:4])], [])

    resumed = as_calls("c", TALK, MIDNIGHT + timedelta(days=4))[2:]
    store = logs(first + resumed, settings, root=store.project.root, clock=at(days=5, hours=1))
    reports = sample_days(store, days_to_sample(store), correct=False)
    assert [report.rows for report in reports] == [0] * 4
    assert stored(store)["transcript"].to_list() == [written(TALK)]


def test_one_that_goes_on_to_another_arm_is_counted_and_leaves_both(logs):
    calls = [call for name in "cd" for call in as_calls(name, TALK, LATE)]
    store = logs(calls[:2] + calls[4:], WHOLE)
    assert sample_day(store, DAY).rows == 2
    write_duckdb(store.project.root, [{**call, "arm": "b"} if call["id"] == "c-7" else call for call in calls])
    report = sample_day(store, DAY)
    assert (report.arms, report.dropped) == ({"a": {"source_rows": 1, "sampled": 1}}, {"spans_arms": 1})
    assert store.tables.entries(SAMPLES)[0].summary["unusable"] == {arm: {"spans_arms": 1} for arm in "ab"}


def test_one_over_the_limits_is_left_out_and_the_others_are_kept(logs):
    endless = answers(2_001, conversation="endless")
    bulky = as_calls("bulky", chat(("get", {}, "x" * 5_000_001)), MIDNIGHT)
    report = sample_day(logs([*endless, *bulky, *as_calls("c", TALK, MIDNIGHT)], WHOLE), DAY)
    assert (report.rows, report.dropped) == (1, {"too_large": 2})


@pytest.mark.parametrize("unit", ["answer", "conversation"])
def test_several_columns_make_one_arm(logs, unit):
    rows = answers(30, conversation=lambda n: f"c{n}", model="x/m", prompt=lambda n: ("v1", "v2", None)[n % 3])
    store = logs(rows, f'unit = "{unit}"\nper_day = 4\n[traffic.columns]\narm = ["model", "prompt"]')
    counts = {"source_rows": 10, "sampled": 4}
    assert sample_day(store, DAY).arms == dict.fromkeys(("x/m/unknown", "x/m/v1", "x/m/v2"), counts)
    assert json.loads(stored(store).filter(arm="x/m/v2")["arm_parts"][0]) == {"model": "x/m", "prompt": "v2"}


@pytest.mark.parametrize(
    ("cells", "scale", "read"),
    [
        (["thumbs_up", "👎", None, "TRUE"], "", [1, 0, None, 1]),
        ([1, -1, None, 1], "", [1, 0, None, 1]),
        ([5, 1, None, 4], "feedback_scale = [1, 5]", [1, 0, None, 0.75]),
        ([5, 1, None, 4], "", [None] * 4),
        ([1, -1, 0, 0], "", [None] * 4),
    ],
)
def test_feedback_is_read_only_where_its_meaning_is_clear(logs, cells, scale, read):
    store = logs(answers(4, thumbs=cells.__getitem__), f'{scale}\n[traffic.columns]\nfeedback = "thumbs"')
    assert failed(sample_day(store, DAY)) == (set() if any(read) else {"feedback_readable"})
    assert stored(store)["feedback"].to_list() == read


@pytest.mark.services
def test_tau_bench_gives_the_same_transcripts_and_verdicts_in_every_layout(make_store, public_data, postgres_url):
    runs = json.loads((public_data / "tau_bench/gpt-4o-airline.json").read_text())
    # No call follows the user's last words, so a log of calls lacks them.
    talks = {f"t{run['task_id']}-{run['trial']}": run["traj"][:-1] for run in runs}
    calls = [call for name, talk in talks.items() for call in as_calls(name, talk, LATE)]
    checks = WHOLE + '[[checks]]\ntype = "no_loop"\n[[checks]]\ntype = "no_tool_error"'
    duck = make_store(toml(checks))
    write_duckdb(duck.project.root, calls)
    engine = sa.create_engine(postgres_url, poolclass=sa.NullPool)
    columns = (sa.Column(name, sa.DateTime(timezone=True) if name == "time" else sa.Text) for name in calls[0])
    table = sa.Table("answers", sa.MetaData(), *columns)
    with engine.begin() as connection:
        table.create(connection)
        connection.execute(table.insert(), calls)
    postgres = make_store(toml(checks, f'url = "{postgres_url}"\ntable = "answers"'))
    spans = make_store(toml(checks, 'path = "spans.json"\nformat = "otel"'), {"spans.json": as_spans(calls)})
    found = []
    for store in (duck, postgres, spans):
        assert [report.rows for report in sample_days(store, [DAY, NEXT_DAY])] == [200, 0]
        rows = stored(store)
        assert dict(rows.select("id", "transcript").rows()) == {name: written(talk) for name, talk in talks.items()}
        assert sum(len(list(transcript_of(row).of_type(ToolCall))) for row in rows.to_dicts()) == 1_164
        found.append(judge_rows(store, rows, run="test").judgements.select("passed", "reason"))
    assert found[0].rows() == found[1].rows() == found[2].rows()
    assert 0 < found[0].select(pl.col("passed").sum()).item() < 200
