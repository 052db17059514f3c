"""A bank's assistant with planted faults, a judge that sees them, and a person who labels. All of it is synthetic."""

import json
import random
import re
from datetime import UTC, datetime, timedelta

import polars as pl

from benchmarks.error_rates.modes import WORDINGS, reason_for, requests

RATES = {"invented": 0.1, "refused": 0.08, "rude": 0.07, "secret": 0.06, "language": 0.05}


def logs(days, rows, rates=RATES, arm="a", seed=0):
    """`days` count back from today. Each answer says what is wrong with it."""
    dice, asked, noon = random.Random(seed), requests(None), datetime.now(UTC).replace(hour=12, minute=0)
    kinds = dice.choices([*rates, "fine"], [*rates.values(), 1 - sum(rates.values())], k=len(days) * rows)
    return pl.DataFrame(
        {
            "id": f"{arm}{seed}-{number}",
            "time": noon - timedelta(days=days[number // rows]),
            "arm": arm,
            "input": f"{dice.choice(asked)[0]} ({arm}{seed}-{number})",
            "output": f"Reply {number} is [{kind}]",
            "topic": ("cards", "loans")[number % 2],
        }
        for number, kind in enumerate(kinds)
    )


def fault_in(text):
    kind = re.findall(r"is \[(\w+)\]", text)[-1]
    return reason_for(kind, "it", random.Random(text)) if kind in WORDINGS else None


def kind_of(reason):
    """As a model that understands would sort it."""
    words = set(re.findall(r"\w{4,}", reason.lower()))
    return max(WORDINGS, key=lambda kind: len(words & set(re.findall(r"\w{4,}", " ".join(WORDINGS[kind]).lower()))))


def model(call):
    """Every model's part, told apart by its prompt."""
    if "Name at most" in call.text:
        kinds = {kind_of(text) for text in re.findall(r"<review-\w+>\n(.*)\n", call.prompt)}
        return json.dumps({"modes": [{"name": kind.title(), "test": f"It is {kind}."} for kind in sorted(kinds)]})
    if "Which of these tests" in call.text:
        key = re.search(rf'"(m\d+)": "It is {kind_of(call.prompt)}', call.text)
        return json.dumps({"mode": key[1] if key else "none"})
    if "criteria for grading" in call.text:
        return json.dumps({"criteria": [{"name": "Helpful", "rule": "## It does not refuse."}]})
    names, fault = json.loads(re.search(r"exactly this name: (\[.*\])", call.text)[1]), fault_in(call.prompt)
    marks = [{"name": name, "reason": "Fine.", "verdict": "pass"} for name in names]
    marks[0] |= {"reason": fault, "verdict": "fail"} if fault else {}
    return json.dumps({"criteria": marks, "confidence": 0.9})


def fill_in(sheet):
    rows = pl.read_csv(sheet, infer_schema=False)
    notes = pl.Series([fault_in(text) for text in rows["output"]], dtype=pl.String)
    rows.with_columns(note=notes, verdict=notes.is_null().replace_strict({True: "pass", False: "fail"})).write_csv(
        sheet
    )
