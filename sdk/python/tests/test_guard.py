import asyncio
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from glob import glob
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from psycopg.rows import dict_row

from conftest import ROOT, eventually
from fencepost import FencepostError, Held, InvalidInput, Stale
from fencepost.guard import AsyncPostgresGuard, PostgresGuard, SqliteGuard


@pytest.fixture(scope="session")
def server():
    places = [os.environ["PATH"], *glob("/usr/lib/postgresql/*/bin")]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(places))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *flags):
            command = [Path(initdb).resolve().with_name(program), "-D", f"{folder}/data", *flags]
            subprocess.run(command, check=True, cwd=folder, user=user, timeout=120)

        run(
            "initdb",
            "--no-sync",
            "--auth=trust",
            "--username=test",
            "--encoding=UTF8",
            "--no-locale",
        )
        run("pg_ctl", "start", "-l", "log", "-o", f"-k {folder} -h '' -F")
        try:
            yield f"host={folder} user=test dbname=postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres(server):
    """The address of an empty schema."""
    schema = f"s{uuid4().hex}"
    with psycopg.connect(server) as db:
        db.execute(f"CREATE SCHEMA {schema}")
    return f"{server} options=-csearch_path={schema}"


class Database:
    def __init__(self, guard, connect):
        self.guard, self.connect = guard, lambda: closing(connect())

    def count(self):
        with self.connect() as db:
            return db.execute("SELECT n FROM counter").fetchone()[0]


@pytest.fixture(params=["sqlite", "postgres", "postgres autocommit"])
def database(request, tmp_path):
    if request.param == "sqlite":
        database = Database(SqliteGuard, lambda: sqlite3.connect(tmp_path / "db"))
    else:
        address, auto = request.getfixturevalue("postgres"), "autocommit" in request.param
        database = Database(PostgresGuard, lambda: psycopg.connect(address, autocommit=auto))
    with database.connect() as db:
        if database.guard is PostgresGuard:
            PostgresGuard().install(db)
        db.execute("CREATE TABLE counter AS SELECT 0 AS n")
        db.commit()
    return database


def add(guard, db, fence, resource="é/\0'"):
    with guard.begin(db, resource, fence):
        (n,) = db.execute("SELECT n FROM counter").fetchone()
        db.execute(f"UPDATE counter SET n = {n + 1}")


def test_a_lower_fence_is_refused(database):
    guard, top = database.guard(), 2**63 - 1
    with database.connect() as db:
        for fence in 0, top, top:
            add(guard, db, fence)
        with pytest.raises(Stale, match=f"fence {top - 1} is stale.*{top}"):
            add(guard, db, top - 1)
        add(guard, db, 1, "another")
    assert database.count() == 4


def test_an_error_undoes_the_write_and_the_raise(database):
    guard = database.guard()
    with database.connect() as db:
        with pytest.raises(KeyError), guard.begin(db, "r", 9):
            db.execute("UPDATE counter SET n = 100")
            raise KeyError
        add(guard, db, 8, "r")
        guard.raise_fence(db, "r", 9)
        with pytest.raises(Stale):
            add(guard, db, 8, "r")
    assert database.count() == 1


def test_writers_take_turns(database):
    def write(_):
        with database.connect() as db:
            for _ in range(10):
                add(database.guard(wait=60), db, 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert database.count() == 40


def test_a_locked_resource_is_held(database):
    with database.connect() as first, database.connect() as second:
        with database.guard().begin(first, "r", 1), pytest.raises(Held):
            add(database.guard(wait="20ms"), second, 2, "r")
        add(database.guard(), second, 2, "r")


def test_check_joins_a_transaction_and_begin_does_not(database):
    guard = database.guard()
    with database.connect() as db, guard.begin(db, "a", 5):
        guard.check(db, "b", 5)
        with pytest.raises(Stale):
            guard.check(db, "b", 4)
        with pytest.raises(InvalidInput, match="call check"):
            guard.raise_fence(db, "c", 1)


def test_check_needs_a_transaction(postgres):
    for guard, db in [
        (SqliteGuard(), sqlite3.connect(":memory:")),
        (PostgresGuard(), psycopg.connect(postgres, autocommit=True)),
    ]:
        with closing(db), pytest.raises(InvalidInput, match="outside a transaction"):
            guard.check(db, "r", 1)


@pytest.mark.parametrize("resource, fence", [("", 1), ("r", -1), ("r", 2**63), ("r", "1")])
def test_bad_input_is_refused(database, resource, fence):
    with database.connect() as db, pytest.raises(InvalidInput):
        add(database.guard(), db, fence, resource)


def rust_statement(file, name):
    source = (ROOT / "client/src/guard" / file).read_text()
    return re.search(rf'const {name}: &str = "\\\n(.*?)";', source, re.DOTALL)[1]


def test_rust_and_python_fence_each_other(database):
    with database.connect() as db:
        if database.guard is SqliteGuard:
            file, cursor, name = "sqlite.rs", db.cursor(), "é"
        else:
            file, cursor, name = "postgres.rs", psycopg.RawCursor(db), "é".encode()
        cursor.execute("DROP TABLE IF EXISTS fencepost_fences")
        cursor.execute(rust_statement(file, "INSTALL"))

        def rust_raises(fence):
            [(newest,)] = cursor.execute(rust_statement(file, "RAISE"), (name, fence)).fetchall()
            db.commit()
            return newest

        rust_raises(7)
        with pytest.raises(Stale):
            add(database.guard(), db, 6, "é")
        add(database.guard(), db, 8, "é")
        assert rust_raises(7) == 8


def test_postgres_ends_an_owner_that_pauses(postgres):
    with psycopg.connect(postgres) as old, psycopg.connect(postgres, row_factory=dict_row) as new:
        with pytest.raises(FencepostError, match="install"):
            PostgresGuard().raise_fence(new, "r", 1)
        PostgresGuard().install(new)
        with pytest.raises(psycopg.Error), PostgresGuard(longest_pause=1).begin(old, "r", 1):
            PostgresGuard(wait=60).raise_fence(new, "r", 2)


def test_postgres_starts_again_when_its_snapshot_is_outdated(postgres):
    guard = PostgresGuard(wait=60, longest_pause=60)
    with psycopg.connect(postgres) as old, psycopg.connect(postgres) as new:
        guard.install(old)
        new.isolation_level = psycopg.IsolationLevel.SERIALIZABLE

        def level():
            with guard.begin(new, "r", 2):
                return new.execute("SHOW transaction_isolation").fetchone()[0]

        with ThreadPoolExecutor() as pool:
            with guard.begin(old, "r", 1):
                raised = pool.submit(level)
                eventually(lambda: old.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
            assert raised.result() == "serializable"
        with pytest.raises(Stale):
            guard.raise_fence(old, "r", 1)


def test_async_postgres(postgres):
    async def main():
        guard = AsyncPostgresGuard()
        async with await psycopg.AsyncConnection.connect(postgres) as db:
            await guard.install(db)
            async with guard.begin(db, "r", 2):
                await guard.check(db, "other", 2)
            for resource in "r", "other":
                with pytest.raises(Stale):
                    await guard.raise_fence(db, resource, 1)

    asyncio.run(main())
