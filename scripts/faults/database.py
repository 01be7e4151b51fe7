"""The test's own connection to a database that may be down."""

import threading
from typing import Any

import psycopg

from .waiting import wait_until

Rows = list[tuple[Any, ...]]
# A full disk among them.
OUTAGES = (psycopg.OperationalError, psycopg.errors.InternalError_)


class Database:
    def __init__(self, url: str) -> None:
        self.url, self.local = url, threading.local()

    def attempt(self, sql: str) -> Rows | None:
        """Nothing while the server is out of order. Whether a write has then been committed is unknown."""
        try:
            if getattr(self.local, "connection", None) is None or self.local.connection.closed:
                self.local.connection = psycopg.connect(self.url, autocommit=True, connect_timeout=10)
            cursor = self.local.connection.execute(sql.encode())
            return list(cursor.fetchall()) if cursor.description is not None else []
        except OUTAGES:
            return None

    def run(self, sql: str) -> Rows:
        results: list[Rows | None] = []

        def has_run() -> bool:
            results.append(self.attempt(sql))
            return results[-1] is not None

        wait_until(f"the database to run: {sql[:200]}", has_run)
        return results[-1] or []

    def value(self, query: str) -> Any:
        return self.run(query)[0][0]
