"""Keep the history: its schema, migrations, writes and queries."""
