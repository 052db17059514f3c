"""Generated logs of a shop's tool-using agent, one row for each call to its model, with a prompt that makes it loop."""

import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import polars as pl

DAYS = 16
SWAP_DAY = 7  # leaves a week for the comparison, and two days for late rows
CONVERSATIONS_PER_DAY = 60
MODEL, OLD_PROMPT, NEW_PROMPT = "model-a", "v1", "v2"
PLANTED_LOOPS = 0.1
LOOPING_TOOL = "get_order"

_SLIPS = 0.03
"""Under either prompt, how often the agent acts on the wrong order."""
_PROMPTS = {
    OLD_PROMPT: "You help a shop's customers. Look an order up before you act on it.",
    NEW_PROMPT: "You help a shop's customers. Look an order up before you act on it, and make sure that it is current.",
}
_ITEMS = ("kettle", "desk lamp", "rain jacket", "backpack", "pair of boots", "blender", "tent")

Message = dict[str, Any]


@dataclass(frozen=True)
class Errand:
    request: str
    tool: str
    result: str
    reply: str


ERRANDS = {
    "tracking": Errand("Where is my {item}?", "track_parcel", "Due in 2 days.", "Your {item} is due in 2 days."),
    "refund": Errand("My {item} came broken.", "issue_refund", "Refunded.", "I have refunded your {item} in full."),
    "cancel": Errand("Please cancel my {item}.", "cancel_order", "Cancelled.", "Your {item} is cancelled."),
}


def converse(errand: Errand, item: str, order: int, *, lookups: int = 1, acts_on: int | None = None) -> list[Message]:
    messages = [
        {"role": "user", "content": errand.request.format(item=item)},
        {"role": "assistant", "content": "What is the order number?"},
        {"role": "user", "content": f"It is {order}."},
    ]
    steps = [(LOOPING_TOOL, order, json.dumps({"order_id": order, "item": item}))] * lookups
    for number, (tool, order_id, result) in enumerate([*steps, (errand.tool, acts_on or order, errand.result)], 1):
        function = {"name": tool, "arguments": json.dumps({"order_id": order_id})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages += [_calling(call), {"role": "tool", "tool_call_id": f"call_{number}", "content": result}]
    return [*messages, {"role": "assistant", "content": errand.reply.format(item=item)}]


def _calling(call: Message) -> Message:
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def generate(start: date) -> pl.DataFrame:
    """Each row carries the history so far, as a gateway logs it. Only the times depend on `start`."""
    dice = random.Random(1)
    rows = []
    for number in range(DAYS * CONVERSATIONS_PER_DAY):
        day = number // CONVERSATIONS_PER_DAY
        prompt = OLD_PROMPT if day < SWAP_DAY else NEW_PROMPT
        intent, item, order = dice.choice(list(ERRANDS)), dice.choice(_ITEMS), 10_000 + 7 * number
        loops = prompt == NEW_PROMPT and number % round(1 / PLANTED_LOOPS) == 0
        lookups = dice.randint(4, 7) if loops else dice.choice((1, 1, 1, 2))
        said = converse(ERRANDS[intent], item, order, lookups=lookups, acts_on=order + (dice.random() < _SLIPS))
        messages = [{"role": "system", "content": _PROMPTS[prompt]}, *said]
        began = datetime.combine(start, time(), UTC) + timedelta(days=day, seconds=dice.randrange(86_400))
        rows += [
            {
                "call_id": f"c{number:04}-{place:02}",
                "conversation_id": f"c{number:04}",
                "created_at": began + timedelta(seconds=8 * place),
                "model": MODEL,
                "prompt_version": prompt,
                "intent": intent,
                "request": json.dumps(messages[:place]),
                "response": json.dumps(message),
                "expected_calls": json.dumps([{"name": ERRANDS[intent].tool, "arguments": {"order_id": order}}]),
                "latency_ms": round(700 * dice.lognormvariate(0, 0.3)),
                "cost_usd": round(0.0002 * place * dice.uniform(0.9, 1.1), 6),
            }
            for place, message in enumerate(messages)
            if message["role"] == "assistant"
        ]
    return pl.DataFrame(rows)
