"""Reading a model judge's reply. Only its verdicts and grades count; nothing is guessed from prose."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalchef_pipelines.judging.rubric import Rubric, find_name
from evalchef_pipelines.judging.verdict import Score, quote, storable
from evalchef_pipelines.llm import UnreadableReply
from evalchef_pipelines.model.scale import says_not_applicable

FAILURE_KINDS = (
    "refusal",
    "missed_instruction",
    "incomplete",
    "format_drift",
    "unsupported_claim",
    "wrong_meaning",
)

_VERDICTS = {"pass": True, "fail": False}
_GRADE_FIELDS = ("verdict", "grade", "score", "value")
_TURN = re.compile(r"(?:turn[ -]?)?([1-9][0-9]{0,8})(?:\.0)?", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_FALSE_STARTS = 200
_VERDICT_START = re.compile(r'(?<!\\)"criteria"\s*:')
_DECODER = json.JSONDecoder(strict=False)  # Models put raw line breaks inside strings.
_THOUGHT = r"(?:\w+:)?(?:think|thinking|thoughts?|reasoning|analysis|scratch_?pad|reflection|inner_monologue)"
# An opening tag counts only where a line or a passage begins, since a judge may also mention one.
_THINKING_TAG = re.compile(
    rf"(?P<opens>(?:^|(?<=[>}}]))[ \t]{{0,8}}(?:<{_THOUGHT}(?: [^<>]{{1,100}})?>|\[{_THOUGHT}\]|◁think▷"
    rf"|<\|(?:begin_of_|start_)?{_THOUGHT}\|>|<\|channel\|?>(?:analysis|thought)|<unused94>"
    r"|Here is my thought process:))"
    rf"|<unused95>|Here is my response:|<\|/{_THOUGHT}\|>"
    rf"|</{_THOUGHT}>|\[/{_THOUGHT}\]|◁/think▷|<\|end_(?:of_)?{_THOUGHT}\|>|<channel\|>|<\|channel\|>final"
    r"|assistantfinal|\[BEGIN FINAL RESPONSE\]|\.\.\.done thinking\.|(?P<object>\{\s*\")",
    re.IGNORECASE | re.MULTILINE,
)
_NOT_WORDING = re.compile(r"\\+[nrt]|[\W_]")


@dataclass(frozen=True, slots=True)
class Opinion:
    """One reply: a score for each criterion, in the rubric's order."""

    scores: tuple[Score, ...]
    confidence: float | None

    @property
    def passed(self) -> bool:
        return all(score.passed is not False for score in self.scores)


def parse_reply(text: str, rubric: Rubric, sample: str = "") -> Opinion:
    """`sample` is the text that was judged. A verdict that is quoted from it is not the judge's own."""
    text = _without_thinking(text)
    verdicts = [found for found in _objects(text) if "criteria" in found]
    if not verdicts:
        raise UnreadableReply("the reply holds no JSON verdict" if text.strip() else "the reply holds only thinking")
    own = [found for found in verdicts if not is_quoted(found["criteria"], sample)]
    if not own:
        raise UnreadableReply("the reply's only verdict is quoted from the sample")
    opinions = [_opinion(own[-1], rubric)]
    for earlier in own[:-1]:
        with suppress(UnreadableReply):  # such as the form that the judge was given
            opinions.append(_opinion(earlier, rubric))
    if len(_VERDICT_START.findall(text)) > len(verdicts):
        raise UnreadableReply("the reply holds a second verdict that is cut short or is not JSON")
    if len({tuple((score.passed, score.value) for score in opinion.scores) for opinion in opinions}) > 1:
        raise UnreadableReply("the reply holds several verdicts that disagree")
    return opinions[0]


def objects_in(reply: str) -> Iterator[dict[str, Any]]:
    """The JSON objects in a model's reply, leaving out its thinking."""
    return _objects(_without_thinking(reply))


def is_quoted(entries: object, sample: str) -> bool:
    """Whether each field of some JSON objects stands in the sample, however it is spaced, quoted or escaped there."""
    objects = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    fields = [field for entry in objects for field in entry.items()]
    lowered = sample.lower()
    if not fields or not all(name.lower() in lowered for name, _ in fields):
        return False
    wording = _NOT_WORDING.sub("", lowered)
    return all(
        any(_NOT_WORDING.sub("", json.dumps(field, ensure_ascii=plain).lower()) in wording for plain in (False, True))
        for field in fields
    )


def _without_thinking(text: str) -> str:
    """Thinking holds drafts. It may lack its opening tag, which the chat template wrote, or its closing one."""
    kept: list[str] = []
    position = kept_from = false_starts = 0
    is_thinking = False
    while found := _THINKING_TAG.search(text, position):
        position = found.end()
        if found["object"]:
            if false_starts < _MOST_FALSE_STARTS:
                try:
                    position = _DECODER.raw_decode(text, found.start())[1]  # a tag inside JSON is part of a reason
                except (ValueError, RecursionError):
                    false_starts += 1
        elif not found["opens"]:
            kept, kept_from, is_thinking = kept if is_thinking else [], position, False
        elif not is_thinking:
            kept.append(text[kept_from : found.start()])
            is_thinking = True
    return "".join(kept if is_thinking else [*kept, text[kept_from:]])


def _objects(text: str) -> Iterator[dict[str, Any]]:
    position = false_starts = 0
    while false_starts < _MOST_FALSE_STARTS and (start := _OBJECT_START.search(text, position)):
        try:
            found, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.start() + 1
            false_starts += 1
        else:
            yield found


def _opinion(found: dict[str, Any], rubric: Rubric) -> Opinion:
    entries = found["criteria"]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UnreadableReply('"criteria" is not a list of objects')
    kind = found.get("failure_kind")
    kind = kind if kind in FAILURE_KINDS else None

    scores: dict[str, Score] = {}
    for entry in entries:
        name = _criterion(str(entry.get("name")), rubric)
        if name in scores:
            raise UnreadableReply(f"the criterion {quote(name)} is repeated")
        score = _score(name, entry, rubric, kind)
        turn = _TURN.fullmatch(str(entry.get("turn"))) if score.passed is False else None
        scores[name] = score._replace(turn=int(turn[1])) if turn else score
    if len(scores) < len(rubric.criteria):
        missing = next(name for name in rubric.criteria if name not in scores)
        raise UnreadableReply(f"the criterion {quote(missing)} is missing")
    return Opinion(tuple([scores[name] for name in rubric.criteria]), _confidence(found.get("confidence")))


def _score(name: str, entry: dict[str, Any], rubric: Rubric, kind: str | None) -> Score:
    verdict, reason = str(entry.get("verdict")).strip().lower(), storable(str(entry.get("reason") or ""))
    if name not in rubric.scales and verdict in _VERDICTS:
        return Score(name, _VERDICTS[verdict], reason, None if _VERDICTS[verdict] else kind)
    if says_not_applicable(verdict):
        if name not in rubric.optional:
            raise UnreadableReply(f"it says that {quote(name)} does not apply, which takes `optional` under [criteria]")
        return Score(name, None, reason, applies=False)
    if (scale := rubric.scales.get(name)) is None:
        hint = "; a grade takes `scale` and `pass_at` under [criteria]" if verdict[:1].isdigit() else ""
        raise UnreadableReply(f'the verdict on {quote(name)} is neither "pass" nor "fail"{hint}')
    # Without a schema, a model may put the grade beside a verdict of its own, which `pass_at` overrules.
    written = [entry[key] for key in _GRADE_FIELDS if entry.get(key) is not None]
    grades = {scale.read(one) for one in written if str(one).strip().lower() not in _VERDICTS}
    if len(grades) != 1 or (grade := grades.pop()) is None:
        raise UnreadableReply(f"the verdict on {quote(name)} is not one whole grade from {scale.low} to {scale.high}")
    passed = grade >= scale.pass_at
    return Score(name, passed, reason, None if passed else kind, grade)


def _criterion(given: str, rubric: Rubric) -> str:
    if given in rubric.criteria:
        return given
    if name := find_name(given, rubric.criteria):
        return name
    raise UnreadableReply(f"the criterion {quote(given)} is not in the rubric")


def _confidence(value: Any) -> float | None:
    if type(value) in (int, float) and 0 <= value <= 1:
        return float(value)
    return None
