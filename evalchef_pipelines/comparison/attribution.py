"""Whether a change came from what was retrieved, or from what was made of it."""

import json

import polars as pl

from evalchef_pipelines.comparison.result import Attribution, ChangedPart
from evalchef_pipelines.comparison.sides import Sides
from evalchef_pipelines.sources.mapping import UNKNOWN_ARM
from evalchef_pipelines.stats import Interval

_WORDS_FOUND = 0.8
_LEAST_FOUND_SHARE = 0.2
_TEXTS = {
    "retrieval": "The change comes from retrieval: {}.",
    "generation": "The change comes from generation, not retrieval: {}.",
    "both": "Both retrieval and generation moved: {}.",
    "neither": "Neither retrieval nor generation clearly moved.",
    "unknown": "These rows cannot tell whether retrieval or generation moved.",
}


def attribute(scored: Sides, overall: Interval) -> Attribution | None:
    if "context" not in scored.before.columns or not all(side["context"].count() for side in scored):
        return None
    by_passages = _by_passages(scored, overall) if scored.paired else None
    if by_passages and by_passages.moved != "unknown":
        return by_passages
    fallback = Attribution("neither", _TEXTS["neither"]) if 0 in overall else Attribution("unknown", _TEXTS["unknown"])
    return _by_reference(scored) or by_passages or fallback


def _by_passages(scored: Sides, overall: Interval) -> Attribution:
    """Pairs that got the same passages can differ only by generation."""
    differs = scored.before["context"].ne_missing(scored.after["context"])
    light = scored.only("score")
    groups = [Sides(light.before.filter(kept), light.after.filter(kept), True) for kept in (~differs, differs)]
    same, changed = (None if group.is_empty else group.difference(binary=scored.binary).interval for group in groups)
    share = int(differs.sum()) / len(differs)
    apart = same and changed and 0 not in changed and changed.estimate not in same
    if same and 0 not in same and apart and same.estimate not in (changed or same):
        moved, why = "both", "scores moved with the same passages, and by another amount with different ones"
        return Attribution("both", _TEXTS[moved].format(why), share, same, changed)
    if same and 0 not in same:
        why = "scores moved even where both arms retrieved the same passages"
        return Attribution("generation", _TEXTS["generation"].format(why), share, same, changed)
    if apart:
        why = f"scores moved on the {share:.0%} of requests whose passages differ, and not on the rest"
        return Attribution("retrieval", _TEXTS["retrieval"].format(why), share, same, changed)
    if 0 in overall:
        return Attribution("neither", _TEXTS["neither"], share, same, changed)
    return Attribution("unknown", _TEXTS["unknown"], share, same, changed)


def _by_reference(scored: Sides) -> Attribution | None:
    """Retrieval did its part when the passages hold the words of the expected answer."""
    if "reference" not in scored.before.columns:
        return None
    wanted, given = (
        text.str.to_lowercase().str.extract_all(r"\w+").list.unique()
        for text in (pl.col("reference"), pl.col("context").list.join(" ").fill_null(""))
    )
    found = pl.when(wanted.list.len() > 0).then(
        wanted.list.set_intersection(given).list.len() >= _WORDS_FOUND * wanted.list.len()
    )
    marked = Sides(scored.before.with_columns(found=found), scored.after.with_columns(found=found), scored.paired)
    marked = marked.only("score", "found").having("found")
    if marked.is_empty or (retrieval := marked.difference("found")).baseline < _LEAST_FOUND_SHARE:
        return None
    served = marked.where(pl.col("found"))
    generation = not served.is_empty and 0 not in served.difference(binary=scored.binary).interval
    rates = (
        f"the baseline's passages held the expected answer {retrieval.baseline:.0%} of the time, "
        f"and the candidate's {retrieval.candidate:.0%}"
    )
    if 0 not in retrieval.interval and generation:
        return Attribution("both", _TEXTS["both"].format(f"{rates}; and scores moved even where they held it"))
    if 0 not in retrieval.interval:
        return Attribution("retrieval", _TEXTS["retrieval"].format(rates))
    return Attribution("generation", _TEXTS["generation"].format(rates)) if generation else None


def changed_parts(sides: Sides) -> tuple[ChangedPart, ...]:
    """Where several columns name an arm. Its name cannot be taken apart, since a model's may hold a slash."""
    if "arm_parts" not in sides.before.columns or not all(side["arm_parts"].count() for side in sides):
        return ()
    before, after = (json.loads(side["arm_parts"].drop_nulls()[0]) for side in sides)
    differing = (name for name in before if name in after and before[name] != after[name])
    return tuple(ChangedPart(name, before[name] or UNKNOWN_ARM, after[name] or UNKNOWN_ARM) for name in differing)
