"""The guards for PostgreSQL, on psycopg 3."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from time import monotonic
from typing import Any

from .._duration import Duration
from .._errors import FencepostError, InvalidInput
from .._modes import Async, Sync, drive
from ._rules import ALREADY_BEGUN, NOT_BEGUN, busy, compare, timeout_ms, validate

_INSTALL = (
    "SELECT pg_advisory_xact_lock(7378424937699110771)",
    "CREATE TABLE IF NOT EXISTS fencepost_fences "
    "(resource bytea PRIMARY KEY, fence bigint NOT NULL)",
)

_RAISE = """\
INSERT INTO fencepost_fences AS seen (resource, fence) VALUES (%s, %s)
ON CONFLICT (resource) DO UPDATE SET fence = GREATEST(seen.fence, excluded.fence)
RETURNING fence"""

_SERIALIZATION_FAILURE, _LOCK_NOT_AVAILABLE, _UNDEFINED_TABLE = "40001", "55P03", "42P01"


class _Outdated(Exception):
    """Above READ COMMITTED, a commit that the guard waited for outdates its snapshot."""


class _Guard:
    """The statements. `Sync` runs them on a blocking connection, and `Async` on an async one."""

    _mode: type[Sync] | type[Async]

    def __init__(self, *, wait: Duration = 10, longest_pause: Duration = 5) -> None:
        """The server ends a session that is idle for `longest_pause` in a guarded transaction."""
        self._wait_ms = timeout_ms("wait", wait)
        pause_ms = timeout_ms("longest_pause", longest_pause)
        self._timeouts = (
            f"SET LOCAL lock_timeout = {self._wait_ms}",
            f"SET LOCAL idle_in_transaction_session_timeout = {pause_ms}",
            f"SET LOCAL tcp_user_timeout = {pause_ms}",
        )

    async def _execute(self, db: Any, resource: str, statement: str, *values: Any) -> Any:
        try:
            return await self._mode._resolve(db.execute(statement, values or None))
        except Exception as error:
            state = getattr(error, "sqlstate", None)
            if state == _LOCK_NOT_AVAILABLE:
                raise busy(resource, self._wait_ms) from error
            if state == _UNDEFINED_TABLE:
                raise FencepostError("the fences have no table: call install first") from error
            raise

    async def _install(self, db: Any) -> None:
        for statement in *self._timeouts, *_INSTALL:
            await self._execute(db, "fencepost_fences", statement)

    async def _check(self, db: Any, resource: str, fence: int) -> None:
        name = validate(resource, fence)
        if db.autocommit and _is_idle(db):
            raise InvalidInput(NOT_BEGUN)
        for statement in self._timeouts:
            await self._execute(db, resource, statement)
        cursor = await self._execute(db, resource, _RAISE, name, fence)
        cursor.row_factory = lambda _: tuple
        (newest,) = await self._mode._resolve(cursor.fetchone())
        compare(resource, fence, newest)

    def _tries(self, resource: str) -> Iterator[None]:
        end = monotonic() + self._wait_ms / 1000
        yield
        while monotonic() < end:
            yield
        raise busy(resource, self._wait_ms)

    async def _check_first(self, db: Any, resource: str, fence: int) -> None:
        try:
            await self._check(db, resource, fence)
        except Exception as error:
            if getattr(error, "sqlstate", None) == _SERIALIZATION_FAILURE:
                raise _Outdated from error
            raise


class PostgresGuard(_Guard):
    """For a `psycopg.Connection`."""

    _mode = Sync

    def install(self, db: Any) -> None:
        """Creates the table `fencepost_fences` if it is missing. Many may do so at once."""
        with _transaction(db):
            drive(self._install(db))

    @contextmanager
    def begin(self, db: Any, resource: str, fence: int) -> Iterator[None]:
        """A transaction in which the fence has passed. It commits unless the block raises."""
        for _ in self._tries(resource):
            with suppress(_Outdated):
                with _transaction(db):
                    drive(self._check_first(db, resource, fence))
                    yield
                return

    def check(self, db: Any, resource: str, fence: int) -> None:
        """Checks the fence in a transaction of yours, before its first read."""
        drive(self._check(db, resource, fence))

    def raise_fence(self, db: Any, resource: str, fence: int) -> None:
        """Shuts out every lower fence for good."""
        with self.begin(db, resource, fence):
            pass


class AsyncPostgresGuard(_Guard):
    """`PostgresGuard` for a `psycopg.AsyncConnection`."""

    _mode = Async

    async def install(self, db: Any) -> None:
        async with _transaction(db):
            await self._install(db)

    @asynccontextmanager
    async def begin(self, db: Any, resource: str, fence: int) -> AsyncIterator[None]:
        for _ in self._tries(resource):
            with suppress(_Outdated):
                async with _transaction(db):
                    await self._check_first(db, resource, fence)
                    yield
                return

    async def check(self, db: Any, resource: str, fence: int) -> None:
        await self._check(db, resource, fence)

    async def raise_fence(self, db: Any, resource: str, fence: int) -> None:
        async with self.begin(db, resource, fence):
            pass


def _is_idle(db: Any) -> bool:
    return bool(db.info.transaction_status.name in ("IDLE", "UNKNOWN"))


def _transaction(db: Any) -> Any:
    if not hasattr(db, "transaction"):
        raise InvalidInput(f"the guard needs a psycopg 3 connection, not {type(db)}")
    # psycopg would make a savepoint, and the block's end would commit nothing.
    if not _is_idle(db):
        raise InvalidInput(ALREADY_BEGUN)
    return db.transaction()
