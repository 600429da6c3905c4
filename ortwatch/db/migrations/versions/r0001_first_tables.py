"""The oldest format that can be upgraded. It has no steps, since a new history is made from `db.schema`."""

revision = "0001"
down_revision = None
