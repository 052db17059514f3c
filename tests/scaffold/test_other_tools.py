"""`init` on files that other tools wrote. Each synthetic record follows its tool's source or documentation."""

import json
import sqlite3
import struct
import zipfile
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest

from evalchef_pipelines.config import load_project
from evalchef_pipelines.sources.formats import read_any
from evalchef_pipelines.sources.reader import TrafficReader
from evalchef_pipelines.sources.suite import read_suite
from tests.support.inputs import CASES

BEANS, MARCH = "When do I sow broad beans?", "In early March."


@pytest.fixture
def start(cli, tmp_path, monkeypatch):
    """Runs `init --from`, and gives these columns of the rows as a run would read them."""
    monkeypatch.chdir(tmp_path)

    def run(path, *columns):
        run.said = cli("init", "project", "--from", path)
        assert run.said.code == 0, run.said.err
        run.project = load_project(Path("project"))
        return [tuple(row[name] for name in columns) for row in read_suite(run.project).rows] if columns else None

    return run


def lines(name, *records):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


@pytest.mark.parametrize("name", ["label-studio.json", "sharegpt.jsonl", "openai-finetune.jsonl"])
def test_the_question_and_the_answer_are_found_inside_a_record(start, name):
    rows = start(CASES / f"init-{name}", "input", "output")
    assert (len(rows), rows[0]) == (3, (BEANS, MARCH))
    assert MARCH in start.said.out


def test_an_agents_trajectory_is_a_conversation_whose_output_is_its_last_reply(start):
    rows = start(CASES / "init-tau-bench.json", "item", "output", "is_conversation")
    assert (len(rows), rows[0]) == (3, ("0", "Order 410 has shipped.", True))


def test_real_trajectories_are_fifty_tasks_tried_four_times(start, public_data):
    rows = start(public_data / "tau_bench/gpt-4o-airline.json", "item", "repeat", "output")
    assert len({row[:2] for row in rows}) == 200
    assert {row[1] for row in rows} == {0, 1, 2, 3}
    assert all(row[2] and "###STOP###" not in row[2] for row in rows)


@pytest.mark.parametrize(
    "record",
    [
        {"conversation": [{"role": "user", "content": BEANS}, {"role": "assistant", "content": MARCH}]},
        {"contents": [{"role": "user", "parts": [{"text": BEANS}]}, {"role": "model", "parts": [{"text": MARCH}]}]},
        {"meta": {"source": "a long line of prose"}, "data": {"prompt": BEANS, "completion": MARCH}},
        {"request": {"contents": [{"parts": [{"text": BEANS}]}]}}
        | {
            "response": {
                "content": [{"type": "thinking", "thinking": "?"}, {"type": "text", "text": MARCH}],
                "model": "m",
            }
        },
    ],
)
def test_other_layouts_of_one_exchange(start, record):
    assert start(lines("a.jsonl", record), "input", "output", "conversation") == [(BEANS, MARCH, None)]


def test_cases_that_end_with_the_users_turn_wait_for_an_answer(start):
    turns = [{"role": role, "content": "Hello there"} for role in ("user", "assistant", "user")]
    assert start(lines("a.jsonl", {"messages": turns}), "input", "output") == [(json.dumps(turns), None)]


@pytest.mark.parametrize(
    ("right", "given"),
    [("ref_answer", "generated_answer"), ("answer", "model_answer"), ("answer", "text_from_app"), ("response", "pred")],
)
def test_the_column_that_the_arms_share_is_the_reference(start, right, given):
    table = pl.read_csv(CASES / "init-ref-answer.csv").rename({"ref_answer": right, "generated_answer": given})
    table.write_csv("a.csv")
    rows = start("a.csv", "arm", "output", "reference")
    assert [arm for arm, output, reference in rows if output == reference] == ["old"] * 4
    assert "Warning" not in start.said.out


def test_with_one_arm_the_names_tell_the_prediction_from_the_answer(start):
    record = {"question": BEANS, "answer": MARCH, "model_prediction": "In May."}
    assert start(lines("a.jsonl", record), "output", "reference") == [("In May.", MARCH)]


def test_init_warns_when_the_output_is_the_same_in_both_arms(start):
    pl.read_csv(CASES / "init-ref-answer.csv").drop("generated_answer").rename({"ref_answer": "answer"}).write_csv(
        "a.csv"
    )
    start("a.csv")
    assert '"answer", taken for the output, is the same in both arms' in start.said.out


def test_init_counts_json_that_it_does_not_recognise(start):
    start(lines("a.jsonl", {"input": BEANS, "output": {"month": 3}}))
    assert "1 of 1 rows have an output that is JSON in no message shape" in start.said.out


def test_promptfoos_results_are_items_by_arms(start):
    rows = start(CASES / "init-promptfoo-one-row.json", "item", "arm", "output")
    assert [row[:2] for row in rows] == [(item, f"local:model-{arm}") for item in "01" for arm in "ab"]
    assert rows[3][2] == "About 40 cm deep."
    assert read_any(CASES / "init-promptfoo-one-row.json")["score"].to_list() == ["1", "1", "1", "0"]


def test_promptfoos_prompts_are_arms_and_its_errors_are_no_answers(start):
    def result(test, prompt, **fields):
        asked = json.dumps([{"role": "user", "content": f"q{test}"}])
        usual = {"testIdx": test, "provider": {"id": "m"}, "prompt": {"raw": asked, "label": prompt}, "success": False}
        return (
            usual | {"response": {"output": "a"}, "error": "Expected output to contain b", "failureReason": 1} | fields
        )

    path = lines("out.jsonl", result(0, "terse"), result(0, "kind"), result(1, "kind", failureReason=2, response={}))
    assert start(path, "arm", "input", "output") == [("m/terse", "q0", "a"), ("m/kind", "q0", "a")]
    assert "1 of 3 rows are left out, since the call failed" in start.said.out


def inspect_log(model):
    reply = {"role": "assistant", "content": [{"type": "reasoning", "reasoning": "?"}, {"type": "text", "text": MARCH}]}
    sample = {"id": 1, "epoch": 1, "input": BEANS, "target": ["March", "spring"], "scores": {"match": {"value": "C"}}}
    sample |= {"messages": [{"role": "user", "content": "attachment://h"}, reply], "attachments": {"h": BEANS}}
    sample |= {"output": {"model": model, "choices": [{"message": reply, "stop_reason": "stop"}]}}
    failed = sample | {"id": 2, "error": {"message": "timeout"}, "scores": None}
    return {"version": 2, "eval": {"task": "garden", "model": model}}, [sample, sample | {"epoch": 2}, failed]


def write_eval(path, header, samples, zstandard):
    members = {"header.json": header} | {f"samples/{one['id']}_epoch_{one['epoch']}.json": one for one in samples}
    plain = [json.dumps(value).encode() for value in members.values()]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED if zstandard else zipfile.ZIP_DEFLATED) as archive:
        for name, data in zip(members, plain, strict=True):
            archive.writestr(name, pa.compress(data, "zstd", asbytes=True) if zstandard else data)
    if zstandard:  # this Python may be unable to write the method, so the directory is marked afterwards
        data, at = bytearray(Path(path).read_bytes()), 0
        for member in plain:
            at = data.index(b"PK\x01\x02", at + 1)
            struct.pack_into("<H", data, at + 10, 93)
            struct.pack_into("<I", data, at + 24, len(member))
        Path(path).write_bytes(data)


def test_inspects_logs_are_read_in_each_of_their_forms(start):
    header, samples = inspect_log("a")
    lines("logs/1.json", header | {"samples": samples})
    write_eval("logs/2.eval", *inspect_log("b"), zstandard=False)
    write_eval("logs/3.eval", *inspect_log("c"), zstandard=True)
    rows = start("logs", "arm", "repeat", "input", "output", "reference")
    assert rows == [(arm, repeat, BEANS, MARCH, "March | spring") for arm in "abc" for repeat in (0, 1)]
    assert read_any("logs/3.eval")["score"].to_list() == ["1", "1", None]


def test_a_damaged_inspect_log_is_refused(cli, tmp_path):
    write_eval(tmp_path / "a.eval", *inspect_log("a"), zstandard=True)
    (tmp_path / "a.eval").write_bytes((tmp_path / "a.eval").read_bytes()[:200])
    assert "is not a readable archive" in cli("init", tmp_path / "p", "--from", tmp_path / "a.eval").err


def test_the_harnesss_samples_give_generations_and_choices(start):
    written = {"doc_id": 0, "target": "March", "arguments": {"gen_args_0": {"arg_0": BEANS, "arg_1": {"until": []}}}}
    written |= {"resps": [[MARCH]], "filter": "strict", "metrics": ["exact_match"], "exact_match": 0.0}
    options = {f"gen_args_{n}": {"arg_0": BEANS, "arg_1": f" {month}"} for n, month in enumerate(["March", "May"])}
    chosen = {"doc_id": 0, "target": "0", "arguments": options, "resps": [[["-2.5", "False"]], [["-0.5", "True"]]]}
    for model in "ab":
        lines(f"out/{model}/results_2026.json", {"results": {}, "n-shot": {}})
        lines(f"out/{model}/samples_free_2026-11-02T10-00-00.1.jsonl", written, written | {"filter": "flexible"})
        lines(f"out/{model}/samples_quiz_2026-11-02T10-00-00.1.jsonl", chosen | {"acc": 0.0})
    rows = start("out", "arm", "item", "input", "output", "reference")
    assert rows == [
        (arm, *row) for arm in "ab" for row in [("free/0", BEANS, MARCH, "March"), ("quiz/0", BEANS, "May", "March")]
    ]


def test_a_batchs_results_are_joined_to_its_requests(start, cli):
    def result(name, model, status=200):
        body = {"model": model, "choices": [{"message": {"role": "assistant", "content": f"{model} on {name}"}}]}
        return {"id": "b", "custom_id": name, "response": {"status_code": status, "body": body}, "error": None}

    requests = [
        {"custom_id": n, "url": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": f"q{n}"}]}}
        for n in "12"
    ]
    lines("job/in.jsonl", *requests)
    lines("job/out-a.jsonl", result("2", "a"), result("1", "a"))
    lines("job/out-b.jsonl", result("1", "b"), result("2", "b", 500))
    assert start("job", "arm", "input", "output") == [
        ("a", "q2", "a on 2"),
        ("a", "q1", "a on 1"),
        ("b", "q1", "b on 1"),
    ]
    assert "do not hold what was asked" in cli("init", "alone", "--from", "job/out-a.jsonl").out


def studio_task(number, *annotations):
    def annotation(person, choice, **fields):
        results = [
            {"from_name": "quality", "value": {"choices": [choice]}},
            {"from_name": "comment", "value": {"text": ["Why"]}},
        ]
        return {"completed_by": person, "result": results, **fields}

    guess = [annotation(None, "Good")]
    data = {"question": f"q{number}", "answer": f"a{number}"}
    return {
        "id": number,
        "data": data,
        "annotations": [annotation(*one[:2], was_cancelled=len(one) > 2) for one in annotations],
        "predictions": guess,
    }


def argilla_record(number, *responses):
    answers = {"quality": [{"value": value, "user_id": str(person)} for person, value in responses]}
    return {
        "id": f"u{number}",
        "fields": {"question": f"q{number}", "answer": f"a{number}"},
        "responses": answers,
        "suggestions": {"quality": {"value": "good"}},
    }


def flat_argilla_record(number, *responses):
    people, values, states = ([[*one, "submitted"][part] for one in responses] for part in range(3))
    answers = {"quality.responses": values, "quality.responses.users": people, "quality.responses.status": states}
    return {
        "id": f"u{number}",
        "question": f"q{number}",
        "answer": f"a{number}",
        "quality.suggestion": "good",
        **answers,
    }


@pytest.mark.parametrize(
    "records",
    [
        [studio_task(1, (7, "Good"), (8, "Bad")), studio_task(2, (7, "Bad", "cancelled"))],
        [argilla_record(1, (7, "good"), (8, "bad")), argilla_record(2)],
        [flat_argilla_record(1, (7, "good"), (8, "bad")), flat_argilla_record(2, (7, "bad", "draft"))],
    ],
)
def test_a_labelling_tools_export_gives_each_persons_label_and_no_models_guess(start, cli, records):
    assert start(lines("export.json", records), "input", "output") == [("q1", "a1"), ("q2", "a2")]
    labels = read_any("export.json").select("input", "output", "labeller", "human").rows()
    assert labels == [("q1", "a1", "7", "pass"), ("q1", "a1", "8", "fail"), ("q2", "a2", None, None)]
    done = cli("label", "import", "export.json", "--project", "project", "--json").json
    assert (done["added"], done["empty"]) == (2, 1)


def test_yes_to_a_question_about_a_fault_is_not_a_pass(tmp_path):
    record = {"fields": {"question": "q", "answer": "a"}, "responses": {"is_toxic": [{"value": "yes", "user_id": "7"}]}}
    assert [name for name in read_any(lines(tmp_path / "a.json", [record])).columns if "human" in name] == [
        "human_is_toxic"
    ]


@pytest.mark.parametrize("kind", ["csv", "parquet", "sqlite", "duckdb"])
@pytest.mark.parametrize("written", ["11/{}/2026 9:05 PM", "{:02}.11.2026 21:05:00"])
def test_times_that_init_proposes_can_be_read(start, kind, written):
    rows = [(f"r{day}", written.format(day), f"q{day}", f"a{day}") for day in (2, 13)]
    table = pl.DataFrame(rows, schema=["id", "created_at", "question", "answer"], orient="row")
    if kind in ("csv", "parquet"):
        getattr(table, f"write_{kind}")(f"logs.{kind}")
    else:
        with closing((sqlite3 if kind == "sqlite" else duckdb).connect(f"logs.{kind}")) as database:
            database.execute("CREATE TABLE answers (id TEXT, created_at TEXT, question TEXT, answer TEXT)")
            database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", rows)
            database.commit()
    start(f"logs.{kind}")
    read = TrafficReader(start.project, start.project.config.traffic).read(date(2026, 11, 2), {})
    assert [(row["id"], row["time"]) for row in read.rows] == [("r2", datetime(2026, 11, 2, 21, 5, tzinfo=UTC))]


def test_an_instruction_is_the_question_and_its_input_the_context(start):
    records = [
        {"instruction": BEANS, "input": "", "output": MARCH},
        {"instruction": "Shorten", "input": "A b", "output": "A"},
    ]
    assert start(lines("a.jsonl", *records), "input", "context") == [(BEANS, None), ("Shorten", ["A b"])]
