"""Runs a producer's calls on a thread of its own, for the blocking and the asyncio forms alike.

No method that a form calls ever waits. Each operation is a Step, which the form gives to attempt() until
it is done, waiting in its own way in between.
"""

import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import grpc

from sluice._errors import ClosedError, LogChangedError, SluiceError, explain, row_errors
from sluice._outbox import Batch, Outbox
from sluice._retry import RetryPolicy
from sluice._rows import Row, encode_row
from sluice._types import ProducerOptions, Result
from sluice.v1 import ingest_pb2 as pb
from sluice.v1.ingest_pb2_grpc import IngestServiceStub

Step = Callable[[], bool]
Wake = Callable[[], object]

_MAX_TOKEN_BYTES = 1024


@dataclass
class _Call:
    """One Stream RPC."""

    cancel: Callable[[], object] = lambda: None
    opened: bool = False
    draining: bool = False
    ended: bool = False
    progressed: bool = False
    """A batch was stored, or the call opened with none waiting."""


class Engine:
    def __init__(
        self, stub: IngestServiceStub, token: Callable[[], str] | None, stream: str, options: ProducerOptions
    ) -> None:
        self.name = options.name or f"{options.name_prefix or 'python'}:{secrets.token_hex(16)}"
        self._stub, self._token, self._stream, self._options = stub, token, stream, options
        self._pid = os.getpid()
        self._lock = threading.Lock()  # Guards all below.
        self._work = threading.Condition(self._lock)  # Wakes the sender, or a back-off.
        self.outbox = Outbox(options)
        self.last_error: SluiceError | None = None  # The failure being retried.
        self._waiters: set[Wake] = set()
        self._call = _Call()
        self._closing = False
        self._clean = False  # It ended by a close, with every batch durable.
        self._error: SluiceError | None = None  # Final.

    def attempt(self, step: Step, wake: Wake | None = None) -> bool:
        """Reports whether step is done. If not, wake is called once, at the next change."""
        if os.getpid() != self._pid:
            raise ClosedError("closed", "a producer does not survive fork(); make the client in the child")
        with self._lock:
            if step():
                return True
            if self._error:
                raise self._error.with_traceback(None)
            if wake:
                self._waiters.add(wake)
            return False

    def forget(self, wake: Wake) -> None:
        with self._lock:
            self._waiters.discard(wake)

    def open(self) -> Step:
        threading.Thread(target=self._run, name="sluice-producer", daemon=True).start()
        return lambda: self.outbox.window > 0

    def send(self, row: Row, token: str) -> Step:
        if self._options.format.name != "json":
            raise ValueError(f"single rows are sent as JSON; use send_batch for {self._options.format.name}")
        line = encode_row(row)
        return self._admit(len(line), token, lambda: self.outbox.add_row(line, token, time.monotonic()))

    def send_batch(self, data: bytes | bytearray | memoryview, token: str) -> Step:
        copy = bytes(memoryview(data))
        return self._admit(len(copy), token, lambda: self.outbox.add_batch(copy, token))

    def _admit(self, size: int, token: str, add: Callable[[], None]) -> Step:
        box = self.outbox
        if size > (limit := box.status.max_batch_bytes):
            message = f"{size} bytes is more than the {limit} that the gateway takes at once; send less"
            raise SluiceError("batch_too_large", message)
        if len(str.encode(token)) > _MAX_TOKEN_BYTES:
            raise ValueError(f"an offset token may have at most {_MAX_TOKEN_BYTES} bytes")

        def step() -> bool:
            if self._error:
                return False
            if self._closing:
                raise ClosedError("closed", "the producer is closed")
            before = len(box.queue), box.due
            if fits := box.make_room(size):
                add()
            if before != (len(box.queue), box.due):
                self._work.notify_all()
            return fits

        return step

    def flush(self, committed: bool = False) -> Step:
        box, target = self.outbox, -1

        def step() -> bool:
            nonlocal target
            if target < 0:
                target = box.seal()
                box.awaited = target if committed else box.awaited
                self._work.notify_all()
            if committed:
                return min(box.status.sequence, box.status.committed_sequence) >= target
            return box.status.sequence >= target and (self._clean or not self._error)

        return step

    def close(self) -> Step:
        def step() -> bool:
            if not self._closing:
                self.outbox.seal()
                self._closing = True
                self._changed()
            return self._clean

        return step

    @property
    def ended(self) -> bool:
        return self._error is not None

    def abort(self) -> bool:
        """Gives up whatever is unanswered, and reports whether the producer was closed with nothing left."""
        if os.getpid() != self._pid:
            return False
        self._end(None)
        return self._clean

    def _end(self, error: SluiceError | None) -> None:
        with self._lock:
            if not self._error:
                self._clean = error is None and self._finished()
                self._error = error or ClosedError("closed", "the producer is closed")
                self._changed()
            cancel = self._call.cancel
        cancel()

    def _finished(self) -> bool:
        """Releasing the name is not worth another connection: the gateway forgets it in time."""
        return self._closing and not self.outbox.queue

    def _changed(self) -> None:
        self._work.notify_all()
        while self._waiters:
            self._waiters.pop()()

    def _run(self) -> None:
        try:
            self._end(self._reconnect_until_final())
        except BaseException as cause:  # Whatever it is, the waiters must hear of it.
            error = SluiceError("callback_failed", f"the producer stopped on a {type(cause).__name__}")
            error.__cause__ = cause
            self._end(error)

    def _reconnect_until_final(self) -> SluiceError | None:
        box, options = self.outbox, self._options
        policy = RetryPolicy(options.retry_for, self._token is not None)
        while True:
            call = _Call()
            error = self._converse(call)
            with self._lock:
                if box.in_flight:
                    error.sequence, error.offset_token = box.queue[0].sequence, box.queue[0].offset_token
                self.last_error, box.in_flight = error, 0
                if self._error or self._finished():
                    return None
                # Never with a chosen name: a fencing may have been forgotten too.
                may_start_over = box.generation and not options.name and not box.in_doubt
                if isinstance(error, LogChangedError) and may_start_over:
                    box.generation = 0
                    continue
            delay = policy.delay(time.monotonic(), error, call.progressed, box.window > 0)
            if delay is None:
                return error
            if options.on_retry:
                options.on_retry(error, delay)
            with self._lock:
                if self._work.wait_for(lambda: self.ended or self._finished(), delay):
                    return None

    def _converse(self, call: _Call) -> SluiceError:
        """Makes one call, and returns why it ended."""
        try:
            metadata = self._credentials()
            responses = self._stub.Stream(self._requests(call, self._open_request()), metadata=metadata)
            with self._lock:
                call.cancel, self._call = responses.cancel, call
                if self._error:
                    return self._error
            for response in responses:
                self._handle(call, response)
            return SluiceError("draining", "the gateway ended the stream", retryable=True)
        except grpc.RpcError as failure:
            return explain(failure)
        except SluiceError as error:
            return error
        finally:
            with self._lock:
                call.ended = True
                self._work.notify_all()
            call.cancel()

    def _credentials(self) -> tuple[tuple[str, str], ...]:
        if self._token is None:
            return ()
        try:
            token = self._token()
        except Exception as cause:
            message = f"the token callback raised {type(cause).__name__}"
            raise SluiceError("token_unavailable", message, retryable=True) from cause
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            message = "a token must be a str of printable ASCII, with no line break"
            raise SluiceError("unauthenticated", message)
        return (("authorization", f"Bearer {token}"),)

    def _open_request(self) -> pb.StreamRequest:
        f = self._options.format
        opening = pb.Open(
            stream=self._stream,
            producer=self.name,
            generation=self.outbox.generation,
            permanent=self._options.permanent,
            format=pb.Format(name=f.name, descriptor_set=f.descriptor_set, message_name=f.message),
        )
        return pb.StreamRequest(open=opening)

    def _requests(self, call: _Call, request: pb.StreamRequest | None) -> Iterator[pb.StreamRequest]:
        """gRPC drains this on a thread of its own."""
        while request is not None:
            yield request
            request = None if request.HasField("close") else self._next_request(call)

    def _next_request(self, call: _Call) -> pb.StreamRequest | None:
        box = self.outbox
        with self._lock:
            while not call.ended:
                now, timeout = time.monotonic(), None
                if call.opened:
                    if self._finished():
                        return pb.StreamRequest(close=pb.Close(release=not self._options.name))
                    if call.draining:
                        break
                    if request := box.next_request(now):
                        return request
                    if box.due is not None and box.due > now:
                        timeout = box.due - now
                self._work.wait(timeout)
        return None

    def _handle(self, call: _Call, response: pb.StreamResponse) -> None:
        box = self.outbox
        with self._lock:
            if not call.opened:
                box.opened(response.opened)
                call.opened, call.progressed, self.last_error = True, not box.queue, None
            batches = box.match(response.results)
        failure = self._report(batches, response)  # Before they leave the queue, so before flush returns.
        if failure:
            self._end(failure)
        with self._lock:
            box.answered(len(batches))
            box.committed(response.committed.sequence, response.committed.offset_token)
            call.progressed |= bool(batches)
            call.draining |= response.HasField("drain")
            self._changed()

    def _report(self, batches: list[Batch], response: pb.StreamResponse) -> SluiceError | None:
        if self._options.on_result is None:
            return None
        try:
            for batch, r in zip(batches, response.results, strict=True):
                counts = r.accepted, r.rejected, r.filtered, r.deduplicated
                result = Result(
                    batch.sequence, batch.offset_token, batch.data, *counts, r.duplicate, row_errors(r.errors)
                )
                self._options.on_result(result)
        except Exception as cause:
            error = SluiceError("callback_failed", f"on_result raised {type(cause).__name__}")
            error.__cause__ = cause
            return error
        return None

    def timed_out(self) -> TimeoutError:
        reason = f", while retrying after: {self.last_error}" if self.last_error else ""
        return TimeoutError(f"the gateway did not answer in time{reason}")
