"""Judging beside bare litellm and langchef: CPU a row, rows a second, a cached rerun, and memory.

    EVALCHEF_PEERS=/path/to/venv python -m benchmarks.judging [calls] [rerun]

Every figure comes from a process of its own, after its imports and a warm-up, against a loopback provider in
another process. The 100,000-row runs go through the real cache and ledger, with litellm's call replaced by an
instant reply; with it they would take a quarter of an hour and measure litellm. Each process has the allocator
setting that the `evalchef` command gives itself.
"""

import asyncio
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

MODEL = "openai/judge"
CONCURRENCY = 64
TURNS = 5
PART, WARM_UP_PART = "traffic/2026-11-02", "traffic/2026-11-01"
CRITERIA = ("Correctness", "Groundedness", "Directness")
RUBRIC = "".join(f"### {name}\n\n{'The answer meets this criterion in full. ' * 5}\n\n" for name in CRITERIA)
# One reply that both tools can read.
REPLY = json.dumps(
    {
        "criteria": [{"name": name, "reason": "The answer meets it.", "verdict": "pass"} for name in CRITERIA],
        "confidence": 0.9,
        "verdict": "pass",
    }
)
FREE_CHECK = '[[checks]]\ntype = "not_empty"\n'


def texts(count, seed=0):
    """A question, a passage and an answer: about 700 bytes in all."""
    draw = random.Random(seed)
    words = [f"word{number}" for number in range(1000)]
    return [tuple(" ".join(draw.choices(words, k=size)) for size in (12, 50, 25)) for _ in range(count)]


def measure(work, rows):
    cpu, wall = time.process_time(), time.monotonic()
    work()
    return {
        "cpu": time.process_time() - cpu,
        "wall": time.monotonic() - wall,
        "rows": rows,
        "process_cpu": time.process_time(),
        "peak_mb": peak_mb(),
        "litellm": "litellm" in sys.modules,
    }


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def open_project(folder, url, more=""):
    from evalchef_pipelines.config import load_project
    from evalchef_pipelines.judging import approve_rubric
    from evalchef_pipelines.store import open_store
    from tests.support.provider import model_toml

    root = Path(folder)
    root.mkdir(exist_ok=True)
    (root / "rubric.md").write_text(RUBRIC)
    (root / "evalchef.toml").write_text(
        '[project]\nname = "benchmark"\nstart = 2026-11-01\n[traffic]\npath = "logs.csv"\n'
        "[budget]\ndaily_usd = 1000\nmonthly_usd = 1000\n"
        f'[judge]\nmodel = "{MODEL}"\nrubric = "rubric.md"\nconcurrency = {CONCURRENCY}\n{model_toml(url)}{more}'
    )
    store = open_store(load_project(root))
    approve_rubric(store, "benchmark")
    return store


def sample(folder, url, rows):
    import polars as pl

    from evalchef_pipelines.config.hashing import digest
    from evalchef_pipelines.store import SAMPLES

    store = open_project(folder, url)
    for part, rows_of_part in ((WARM_UP_PART, texts(CONCURRENCY, seed=1)), (PART, texts(rows))):
        frame = pl.DataFrame(rows_of_part, schema=["input", "context", "output"], orient="row").with_columns(
            id=pl.int_range(pl.len()),
            context=pl.concat_list("context"),
            text_hash=pl.Series([digest(row) for row in rows_of_part]),
            origin=pl.lit("traffic"),
            arm=pl.lit("a"),
            repeat=0,
            weight=1.0,
            day=date.fromisoformat(part[-10:]),
        )
        store.tables.write(SAMPLES, part, frame)


def ours(folder, url, rows, more="", warm_up=True):
    from evalchef_pipelines.judging import judge_parts

    store = open_project(folder, url, more)
    if warm_up:
        judge_parts(store, [WARM_UP_PART], run="warm-up")

    def work():
        tally = judge_parts(store, [PART], run="benchmark")
        assert tally.scored == rows
        assert tally.calls == (rows if warm_up else 0)

    return measure(work, rows)


def ours_without_the_call(folder, url, rows):
    from evalchef_pipelines.llm import provider
    from evalchef_pipelines.llm.prices import Usage

    async def complete(*_):
        return provider.Completion(REPLY, "stop", Usage(input=500, output=70), "judge")

    provider.complete = complete
    return ours(folder, url, rows)


def rows_themselves(folder, url):
    """A process that only holds what a run reads and writes."""
    from evalchef_pipelines.store import CRITERIA, JUDGEMENTS, SAMPLES

    store = open_project(folder, url)
    held = [store.tables.read(table, [PART]) for table in (SAMPLES, JUDGEMENTS, CRITERIA)]
    return {"peak_mb": peak_mb(), "rows": len(held[0])}


def bare_litellm(url, rows):
    """The very requests that we send, with no cache, ledger, parsing or storage."""
    import litellm

    from evalchef_pipelines.judging import parse_rubric
    from evalchef_pipelines.judging.prompt import reply_schema, sample_text, system_text
    from evalchef_pipelines.judging.verdict import Answer

    rubric = parse_rubric(RUBRIC)
    system = {"role": "system", "content": system_text(rubric)}
    form = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": reply_schema(rubric)}}
    settings = {"api_base": f"{url}/v1", "api_key": "none", "max_tokens": 400, "temperature": 0, "max_retries": 0}
    prompts = [sample_text(Answer(question, answer, [passage])) for question, passage, answer in texts(rows)]

    async def worker(shared):
        for prompt in shared:
            messages = [system, {"role": "user", "content": prompt}]
            await litellm.acompletion(MODEL, messages, response_format=form, **settings)

    async def ask(shared):
        await asyncio.gather(*(worker(shared) for _ in range(CONCURRENCY)))

    with asyncio.Runner() as runner:
        runner.run(ask(iter(prompts[:CONCURRENCY])))
        return measure(lambda: runner.run(ask(iter(prompts))), rows)


def langchef_calls(folder, url, rows):
    from langchef.judge import cache, example, providers, rubric, runner

    os.environ.update(OPENAI_API_BASE=f"{url}/v1", OPENAI_API_KEY="none")
    examples = [example.Example(str(n), q, a, (passage,)) for n, (q, passage, a) in enumerate(texts(rows + 3))]
    arguments = (rubric.parse(RUBRIC, "r"), providers.LiteLLMProvider(), MODEL, cache.Cache(Path(f"{folder}.jsonl")))
    runner.run(examples[:3], *arguments)
    return measure(lambda: runner.run(examples[3:], *arguments), rows)


def langchef_rerun(folder, rows):
    """Its own command, twice. Its offline judge fills the cache, which the second run reads as it would any."""
    program = Path(sys.executable).with_name("langchef")
    goldens = Path(folder, "evals", "goldens", "suite.jsonl")

    def run(*arguments):
        process = subprocess.Popen(
            [program, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, arguments
        return {"cpu": usage.ru_utime + usage.ru_stime}

    Path(folder).mkdir()
    run("init")
    run("approve", "rubric", "answer-quality")
    goldens.parent.mkdir(exist_ok=True)
    with goldens.open("w") as file:
        for number, (question, passage, answer) in enumerate(texts(rows)):
            print(
                json.dumps({"example_id": number, "question": question, "answer": answer, "context": [passage]}),
                file=file,
            )
    run("judge", "run", "--run-id", "first")
    return run("judge", "run", "--run-id", "second")


def command_for(name, *arguments):
    """To run one of the functions above in a new process, which for langchef is the peers' Python."""
    python = Path(os.environ["EVALCHEF_PEERS"], "bin", "python") if name.startswith("langchef") else sys.executable
    return [python, "-m", "benchmarks.judging", "--one", name, json.dumps(arguments)]


def offline_environment():
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_OFFLINE_MODE": "true", "LITELLM_MODE": "PRODUCTION"}
    return os.environ | offline


def apart(function, *arguments):
    from evalchef_pipelines.__main__ import ALLOCATOR

    environment = offline_environment() | ALLOCATOR
    printed = subprocess.check_output(command_for(function.__name__, *arguments), env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


def side_by_side(scratch, delay, rows, langchef_rows):
    """The median run of each, taken in turns: on shared cores, single runs differ by a quarter."""
    from tests.support.provider import provider_process

    def turn(folder, url):
        apart(sample, folder, url, rows)
        return (
            apart(ours, folder, url, rows),
            apart(bare_litellm, url, rows),
            apart(langchef_calls, f"{folder}-langchef", url, langchef_rows),
        )

    with provider_process(text=REPLY, delay=delay) as provider:
        turns = [turn(f"{scratch}/{delay}-{number}", provider.url) for number in range(TURNS)]
    return [sorted(runs, key=lambda run: run["wall"])[TURNS // 2] for runs in zip(*turns, strict=True)]


def calls(scratch):
    mine, bare, peer = (1000 * run["cpu"] / run["rows"] for run in side_by_side(scratch, 0, 1500, 300))
    figures = f"{mine:.1f} ms", f"bare litellm {bare:.1f}; langchef {peer:.1f}"
    yield "CPU a judged row", *figures, f"{mine / bare:.2f}× bare litellm", "≤ 1.4×"

    mine, bare, peer = (run["rows"] / run["wall"] for run in side_by_side(scratch, 0.2, 1500, 30))
    figures = f"{mine:.0f}", f"bare litellm {bare:.0f}; langchef {peer:.1f}"
    ratios = f"{mine / bare:.0%} of bare litellm; {mine / peer:.1f}× langchef"
    yield f"Rows a second at 200 ms, {CONCURRENCY} at once", *figures, ratios, "≥ 85%; ≥ 15×"


def rerun(scratch):
    url, small, large = "http://127.0.0.1:9", 10_000, 100_000  # The address is never called.
    judging, holding = {}, {}
    for rows in (small, large):
        apart(sample, f"{scratch}/{rows}", url, rows)
        judging[rows] = apart(ours_without_the_call, f"{scratch}/{rows}", url, rows)["peak_mb"]
        holding[rows] = apart(rows_themselves, f"{scratch}/{rows}", url)["peak_mb"]
    growth, allowed = judging[large] - judging[small], holding[large] - holding[small]
    figures = f"{judging[small]:.0f} to {judging[large]:.0f} MB", f"holding the rows alone: +{allowed:.0f} MB"
    yield "Peak memory, 10,000 to 100,000 rows", *figures, f"{growth / allowed:.2f}× the rows' growth", "≤ 1×"

    peer = apart(langchef_rerun, f"{scratch}/langchef", large)["cpu"]
    for title, more in (("nothing changed", ""), ("a free check added", FREE_CHECK)):
        run = apart(ours, f"{scratch}/{large}", url, large, more, False)
        assert not run["litellm"]
        figures = f"{run['cpu']:.2f} CPU s ({run['process_cpu']:.1f} with imports)", f"langchef {peer:.1f}"
        ratios = f"{run['cpu'] / peer:.3f}× ({run['process_cpu'] / peer:.2f}×)"
        yield f"Cached rerun of 100,000 rows: {title}", *figures, ratios, "≤ 1/3"


def main(arguments):
    if arguments[:1] == ["--one"]:
        print(json.dumps(globals()[arguments[1]](*json.loads(arguments[2]))))
        return
    if "EVALCHEF_PEERS" not in os.environ:
        sys.exit("Set EVALCHEF_PEERS to a Python 3.12 virtual environment that has langchef and litellm.")
    print("| Work | Ours | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    for group in (calls, rerun):
        if not arguments or group.__name__ in arguments:
            with tempfile.TemporaryDirectory() as scratch:
                for cells in group(scratch):
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
