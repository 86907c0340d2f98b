"""The blocking form."""

import threading
import time
from collections.abc import Callable

from sluice._connection import Connection
from sluice._engine import Engine, Step
from sluice._rows import Row
from sluice._types import TLS, ProducerOptions, Status


class Producer:
    """Sends rows to one stream, in order. Client.open makes one, and threads may share it.

    A failure that a retry cannot mend is final: every later call raises it. A timeout is in seconds, and
    raises TimeoutError. Leaving a with block closes the producer; if by an exception, without waiting.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def name(self) -> str:
        return self._engine.name

    @property
    def status(self) -> Status:
        """How far the producer has come. It stays valid after a failure."""
        return self._engine.outbox.status

    def send(self, row: Row, offset_token: str = "", *, timeout: float | None = None) -> None:
        """Buffers one row, blocking while the buffer is full. If it raises, the row was not taken.

        offset_token is where your source goes on after this row. Give one with every row, or with none.
        """
        _wait(self._engine, self._engine.send(row, offset_token), timeout)

    def send_batch(
        self, data: bytes | bytearray | memoryview, offset_token: str = "", *, timeout: float | None = None
    ) -> None:
        """Buffers one whole batch in the producer's format, after the rows sent so far."""
        _wait(self._engine, self._engine.send_batch(data, offset_token), timeout)

    def flush(self, *, timeout: float | None = None) -> None:
        """Returns once every row sent before it is durable. After a timeout the producer keeps trying."""
        _wait(self._engine, self._engine.flush(), timeout)

    def wait_committed(self, *, timeout: float | None = None) -> None:
        """Flushes, and waits until Snowflake has committed the rows."""
        _wait(self._engine, self._engine.flush(committed=True), timeout)

    def close(self, *, timeout: float | None = None) -> None:
        """Flushes and stops. After a timeout, unanswered batches may or may not be stored."""
        try:
            _wait(self._engine, self._engine.close(), timeout)
        except TimeoutError:
            if not self._engine.abort():
                raise
        finally:
            self._engine.abort()

    def __enter__(self) -> "Producer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._engine.abort()


class Client:
    """A connection to a gateway, such as http://127.0.0.1:8470, shared by any number of producers.

    token is an API key, or a function that returns a key or token. The function is called at every
    connection, and again if the gateway refuses what it returned.
    """

    def __init__(
        self, url: str, *, token: str | Callable[[], str] | None = None, tls: TLS | None = None
    ) -> None:
        self._token = (lambda: token) if isinstance(token, str) else token
        self._connection = Connection(url, tls)

    def open(
        self, stream: str, options: ProducerOptions | None = None, *, timeout: float | None = None
    ) -> Producer:
        """Starts a producer, and returns once the gateway has answered. Passing failures are retried."""
        engine = self._connection.engine(self._token, stream, options or ProducerOptions())
        try:
            _wait(engine, engine.open(), timeout)
        except BaseException:
            engine.abort()
            raise
        return Producer(engine)

    def close(self) -> None:
        """Drops the connection. Close producers first: any still open fail with ClosedError."""
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wait(engine: Engine, step: Step, timeout: float | None) -> None:
    if engine.attempt(step):
        return
    deadline = None if timeout is None else time.monotonic() + timeout
    changed = threading.Event()
    try:
        while not engine.attempt(step, changed.set):
            if not changed.wait(None if deadline is None else deadline - time.monotonic()):
                raise engine.timed_out()
            changed.clear()
    finally:
        engine.forget(changed.set)
