"""A judge's verdicts, stored without a call."""

from evalchef_pipelines.judging import approve_rubric, current_pin
from evalchef_pipelines.judging.pending import pending_rows
from evalchef_pipelines.judging.saving import PartResults
from evalchef_pipelines.judging.verdict import Score, Verdict
from evalchef_pipelines.store import SAMPLES


def plant_verdicts(store, judge):
    """`judge(output)` gives each criterion True, False, a grade, or None where it does not apply."""
    approve_rubric(store, "test")
    pin, parts = current_pin(store), [entry.part for entry in store.tables.entries(SAMPLES)]
    scales, results = pin.scales, PartResults(store, pin, parts, pending_rows(store, parts, pin.id))
    for row, output in results.rows.select("row", "output").iter_rows():
        scores = [
            Score(name, said >= scales[name].pass_at, "", None, said)
            if name in scales and said is not None
            else Score(name, said, "", None, None, said is not None)
            for name, said in judge(output).items()
        ]
        passed = all(score.passed is not False for score in scores)
        results.add(row, Verdict("scored", "", passed=passed, scores=tuple(scores), decided_by="model"))
    results.save(uses_a_try=True)
