"""Adds a call's time by the steady clock, and its CPU time."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("results", sa.Column("steady_ms", sa.Double()))
    op.add_column("results", sa.Column("cpu_ms", sa.Double()))
