"""A real PostgreSQL server on loopback. Import `postgres` into a test file to have it as a fixture."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from adbc_driver_postgresql import dbapi

from commands import free_port

PASSWORD = "s3cret@Xq/7"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder, self.port = programs, folder, free_port()
        # The server refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if self._user else ():
            shutil.chown(path, self._user)
        self._run("initdb", "--username=owner", "--auth=scram-sha-256", "--pwfile=password", "--no-sync")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -F"
        self._run("pg_ctl", "--wait", "--log=log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "--wait", "--mode=fast", "stop")

    def url(self, database):
        """As a person types it, with the password unescaped."""
        return f"postgresql://owner:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    @contextmanager
    def cursor(self, database):
        url = self.url(database).replace(PASSWORD, "s3cret%40Xq%2F7")
        with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            yield cursor

    def create(self, database, **tables):
        """A new database with these Arrow tables, and its URL."""
        with self.cursor("postgres") as cursor:
            cursor.executescript(f"CREATE DATABASE {database}")
        with self.cursor(database) as cursor:
            for name, table in tables.items():
                cursor.adbc_ingest(name, table)
        return self.url(database)


@pytest.fixture(scope="module")
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not found:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(found[0]).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
