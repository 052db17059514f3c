"""How long a label takes in this project, so that labels can be quoted in minutes."""

from statistics import median

import sqlalchemy as sa

from evalchef_pipelines.model.pace import LabelPace
from evalchef_pipelines.store import Store
from evalchef_pipelines.store.sql.labels import labels

LEAST_TIMED = 10
MOST_TIMED = 200


def label_pace(store: Store) -> LabelPace:
    """The median of the latest labels given on the review page."""
    timed = sa.select(labels.c.seconds).where(labels.c.seconds.is_not(None))
    with store.db.read() as connection:
        times = list(connection.scalars(timed.order_by(labels.c.labelled_at.desc()).limit(MOST_TIMED)))
    return LabelPace(median(times), len(times)) if len(times) >= LEAST_TIMED else LabelPace()
