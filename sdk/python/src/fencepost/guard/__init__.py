"""Makes a SQL database refuse an old owner. It never talks to the sidecar.

The table and statements are those of the Rust guards, so writers in both languages fence each
other. Show the fence before you read, and take all of a resource's fences from one lease or task.
"""

from ._postgres import AsyncPostgresGuard, PostgresGuard
from ._sqlite import SqliteGuard

__all__ = ["AsyncPostgresGuard", "PostgresGuard", "SqliteGuard"]
