"""What a label says of each criterion, how long it took, and the conversation that it is of."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("labels", sa.Column("criteria", sa.Text))
    op.add_column("labels", sa.Column("seconds", sa.Double))
    op.add_column("label_items", sa.Column("transcript", sa.Text))
    op.add_column("label_items", sa.Column("transcript_b", sa.Text))
