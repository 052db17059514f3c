"""Label plans, the rows that they drew, and people's labels on those rows."""

import sqlalchemy as sa

from evalchef_pipelines.store.sql.core import UtcTime, metadata

label_plans = sa.Table(
    "label_plans",
    metadata,
    sa.Column("plan", sa.Text, primary_key=True),
    sa.Column("series", sa.Text, nullable=False),  # the plans of one week's pool, or of one comparison
    sa.Column("pin", sa.Text, nullable=False),
    sa.Column("strata", sa.JSON, nullable=False),  # stratum -> its rows and their total weight
    sa.Column("first_day", sa.Date),
    sa.Column("last_day", sa.Date),
    sa.Column("drawn_at", UtcTime, nullable=False),
)

# An item keeps its own copy of the text, since a suite's answers change and the label must not follow them.
label_items = sa.Table(
    "label_items",
    metadata,
    sa.Column("label_id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("plan", sa.Text, index=True),  # null for a label that no plan drew
    sa.Column("stratum", sa.Text),
    sa.Column("look", sa.Integer, nullable=False),
    sa.Column("unit", sa.Text, nullable=False),
    sa.Column("withdrawn", sa.Boolean, nullable=False),
    sa.Column("drawn_at", UtcTime, nullable=False),
    sa.Column("part", sa.Text),
    sa.Column("id", sa.Text),
    sa.Column("arm", sa.Text),
    sa.Column("weight", sa.Float, nullable=False),
    sa.Column("passed", sa.Boolean),  # under the plan's pin
    sa.Column("text_hash", sa.Text, nullable=False),
    sa.Column("conversation", sa.Text),
    sa.Column("slices", sa.Text),
    sa.Column("fields", sa.Text),
    sa.Column("input", sa.Text),
    sa.Column("context", sa.Text),  # a JSON list
    sa.Column("reference", sa.Text),
    sa.Column("output", sa.Text),
    sa.Column("output_b", sa.Text),
    sa.Column("transcript", sa.Text),  # only where a whole conversation is labelled
    sa.Column("transcript_b", sa.Text),
)

labels = sa.Table(
    "labels",
    metadata,
    sa.Column("label_id", sa.Text, primary_key=True),
    sa.Column("labeller", sa.Text, primary_key=True),
    sa.Column("verdict", sa.Text, nullable=False),  # empty when the label speaks of some criteria alone
    sa.Column("criterion", sa.Text),
    sa.Column("note", sa.Text),
    sa.Column("labelled_at", UtcTime, nullable=False),
    sa.Column("criteria", sa.Text),  # JSON: a criterion's name -> "pass", "fail", "n/a", or a grade and its scale
    sa.Column("seconds", sa.Double),  # how long it took on the review page
)

LABELS_VIEW = sa.select(
    labels.c.label_id,
    label_items.c.kind,
    labels.c.criterion,
    sa.func.nullif(labels.c.verdict, "", type_=sa.Text).label("verdict"),
    labels.c.labeller,
    labels.c.labelled_at,
    label_items.c.text_hash,
    label_items.c.plan,
    label_items.c.stratum,
    labels.c.note,
    label_items.c.id,
    label_items.c.arm,
    labels.c.criteria,
).join_from(labels, label_items, labels.c.label_id == label_items.c.label_id)
