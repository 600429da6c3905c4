"""The history: schema, migrations, writes and queries."""
