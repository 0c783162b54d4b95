"""The guard for SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from .._duration import Duration
from .._errors import InvalidInput
from ._rules import ALREADY_BEGUN, NOT_BEGUN, busy, compare, timeout_ms, validate

_INSTALL = """\
CREATE TABLE IF NOT EXISTS fencepost_fences (resource TEXT PRIMARY KEY, fence INTEGER NOT NULL)"""

_RAISE = """\
INSERT INTO fencepost_fences (resource, fence) VALUES (?, ?)
ON CONFLICT (resource) DO UPDATE SET fence = max(fence, excluded.fence)
RETURNING fence"""


class SqliteGuard:
    """For `sqlite3` connections. `wait` becomes the connection's busy timeout."""

    def __init__(self, *, wait: Duration = 10) -> None:
        self._wait_ms = timeout_ms("wait", wait)

    @contextmanager
    def begin(self, db: sqlite3.Connection, resource: str, fence: int) -> Iterator[None]:
        """A transaction in which the fence has passed. It commits unless the block raises."""
        validate(resource, fence)
        if db.in_transaction:
            raise InvalidInput(ALREADY_BEGUN)
        with self._explained(resource):
            db.execute(f"PRAGMA busy_timeout = {self._wait_ms}")
            db.execute("BEGIN IMMEDIATE")
        try:
            self.check(db, resource, fence)
            yield
            if db.in_transaction:
                with self._explained(resource):
                    db.execute("COMMIT")
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")

    def check(self, db: sqlite3.Connection, resource: str, fence: int) -> None:
        """Checks the fence in a transaction of yours, before its first read."""
        validate(resource, fence)
        if not db.in_transaction:
            raise InvalidInput(NOT_BEGUN)
        with self._explained(resource):
            cursor = db.cursor()
            cursor.row_factory = None
            cursor.execute(_INSTALL)
            [(newest,)] = cursor.execute(_RAISE, (resource, fence)).fetchall()
        compare(resource, fence, newest)

    def raise_fence(self, db: sqlite3.Connection, resource: str, fence: int) -> None:
        """Shuts out every lower fence for good."""
        with self.begin(db, resource, fence):
            pass

    @contextmanager
    def _explained(self, resource: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            # Python 3.10 gives no error code.
            if str(error) == "database is locked":
                raise busy(resource, self._wait_ms) from error
            raise
