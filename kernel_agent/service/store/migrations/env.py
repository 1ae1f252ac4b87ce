"""Alembic runs this file, inside the transaction that `upgrade` was given."""

from alembic import context

from kernel_agent.service.store.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
