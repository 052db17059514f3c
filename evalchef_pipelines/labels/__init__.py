"""People's labels: the plans that draw rows, the sheets and the queue that gather verdicts, and their storage."""

from evalchef_pipelines.labels.external import pull_labels
from evalchef_pipelines.labels.plans import draw
from evalchef_pipelines.labels.sheets import import_labels, write_plan
from evalchef_pipelines.labels.storage import (
    Item,
    disputed_items,
    erase_label_text,
    labels_digest,
    open_items,
    remove_label,
    save_label,
)
from evalchef_pipelines.labels.weekly import (
    draw_criterion_plan,
    draw_diagnostic_plan,
    draw_weekly_plan,
    keep_weekly_plan,
)
