"""Adds a case's session settings and callers, and the cause of a result that got worse."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("cases", sa.Column("session", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("cases", sa.Column("concurrency", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("results", sa.Column("cause", sa.JSON(none_as_null=True)))
