"""The asyncio form. The network is served by the producer's threads; callbacks run on the event loop."""

import asyncio
import concurrent.futures
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import ParamSpec, TypeVar

from sluice._connection import Connection
from sluice._engine import Engine, Step
from sluice._rows import Row
from sluice._types import TLS, ProducerOptions, Status

P = ParamSpec("P")
T = TypeVar("T")


class AsyncProducer:
    """Producer for asyncio, with the same promises. AsyncClient.open makes one.

    Bound a call with asyncio.wait_for or asyncio.timeout. A send that is cancelled while it waits has
    not taken its row; a cancelled flush leaves the producer trying; a cancelled close gives up.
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

    async def send(self, row: Row, offset_token: str = "") -> None:
        """Buffers one row, waiting while the buffer is full. If it raises, the row was not taken."""
        await _wait(self._engine, self._engine.send(row, offset_token))

    async def send_batch(self, data: bytes | bytearray | memoryview, offset_token: str = "") -> None:
        """Buffers one whole batch in the producer's format, after the rows sent so far."""
        await _wait(self._engine, self._engine.send_batch(data, offset_token))

    async def flush(self) -> None:
        """Returns once every row sent before it is durable."""
        await _wait(self._engine, self._engine.flush())

    async def wait_committed(self) -> None:
        """Flushes, and waits until Snowflake has committed the rows."""
        await _wait(self._engine, self._engine.flush(committed=True))

    async def close(self) -> None:
        """Flushes and stops. If it is cancelled, unanswered batches may or may not be stored."""
        try:
            await _wait(self._engine, self._engine.close())
        finally:
            self._engine.abort()

    async def __aenter__(self) -> "AsyncProducer":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self.close()
        else:
            self._engine.abort()


class AsyncClient:
    """Client for asyncio. token, on_result and on_retry may be plain or async functions."""

    def __init__(
        self,
        url: str,
        *,
        token: str | Callable[[], str | Awaitable[str]] | None = None,
        tls: TLS | None = None,
    ) -> None:
        self._token = (lambda: token) if isinstance(token, str) else token
        self._connection = Connection(url, tls)

    async def open(self, stream: str, options: ProducerOptions | None = None) -> AsyncProducer:
        """Starts a producer, and returns once the gateway has answered. Passing failures are retried."""
        options = options or ProducerOptions()
        if options.on_result:
            options = replace(options, on_result=_on_loop(options.on_result))
        if options.on_retry:
            options = replace(options, on_retry=_on_loop(options.on_retry))
        engine = self._connection.engine(_on_loop(self._token) if self._token else None, stream, options)
        try:
            await _wait(engine, engine.open())
        except BaseException:
            engine.abort()
            raise
        return AsyncProducer(engine)

    async def close(self) -> None:
        """Drops the connection. Close producers first: any still open fail with ClosedError."""
        await asyncio.to_thread(self._connection.close)

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _wait(engine: Engine, step: Step) -> None:
    if engine.attempt(step):
        return
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(changed.set)

    try:
        while not engine.attempt(step, wake):
            await changed.wait()
            changed.clear()
    finally:
        engine.forget(wake)


def _on_loop(callback: Callable[P, T | Awaitable[T]]) -> Callable[P, T]:
    """Returns a function for another thread, which runs callback on this loop and waits for it."""
    loop = asyncio.get_running_loop()

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        async def run() -> T:
            value = callback(*args, **kwargs)
            return await value if inspect.isawaitable(value) else value

        future = asyncio.run_coroutine_threadsafe(run(), loop)
        while not concurrent.futures.wait([future], timeout=1).done:
            if loop.is_closed():
                raise RuntimeError("the event loop was closed before the producer")
        return future.result()

    return call
