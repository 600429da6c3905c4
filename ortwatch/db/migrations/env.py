"""Alembic's entry point. `db.migrate` gives it a connection that already holds the write lock."""

from alembic import context

from ortwatch.db.schema import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()
