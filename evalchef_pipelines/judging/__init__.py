"""Verdicts: free checks first, then a judge against an approved rubric, all under a pin.

`judge_parts` judges stored parts and `judge_rows` any rows. Like all judging, both go through `loop.py`.
"""

from evalchef_pipelines.judging.engine import check_judging
from evalchef_pipelines.judging.loop import Progress, resumable_since
from evalchef_pipelines.judging.pending import parts_to_judge
from evalchef_pipelines.judging.pin import Pin, current_pin, stored_pin
from evalchef_pipelines.judging.rubric import (
    Rubric,
    approve_rubric,
    find_name,
    load_rubric,
    parse_rubric,
    project_rubric,
    require_approval,
)
from evalchef_pipelines.judging.stage import Judged, estimate_parts, estimate_rows, judge_parts, judge_rows
from evalchef_pipelines.judging.tally import APPLIES, ArmCounts, Spent, Tally, arm_counts
