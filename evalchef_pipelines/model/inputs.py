"""What an input asks, whether it is text or a list of messages."""

import json
from typing import Any

MOST_CHARACTERS = 1_000


def messages_of(text: str) -> list[dict[str, Any]] | None:
    """The messages of an input that is a JSON list of them."""
    if not text.startswith("["):
        return None
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return found if found and all(isinstance(entry, dict) and "role" in entry for entry in found) else None


def question_of(text: str | None) -> str:
    """What an input asks. Of messages, the user's last; of a long text, its two ends."""
    text = text or ""
    if asked := [message.get("content") for message in messages_of(text) or () if message["role"] == "user"]:
        parts = asked[-1] if isinstance(asked[-1], list) else [asked[-1]]
        text = " ".join(str((part.get("text") if isinstance(part, dict) else part) or "") for part in parts)
    half = MOST_CHARACTERS // 2
    return text if len(text) <= MOST_CHARACTERS else f"{text[:half]} {text[-half:]}"
