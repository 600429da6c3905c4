"""Marks imported runs, and is the first format with the view that dashboards read."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("imported", sa.Boolean(), nullable=False, server_default=sa.false()))
