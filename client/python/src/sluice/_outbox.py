"""A producer's batches, from the first row to the gateway's answer. No I/O and no locking."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sluice._errors import LogChangedError, SluiceError
from sluice._types import ProducerOptions, Status
from sluice.v1 import ingest_pb2 as pb

_BATCH_OVERHEAD_BYTES = 128
_PACK_BYTES = 64 << 10  # How much of several small batches goes into one message.


class Batch(NamedTuple):
    sequence: int
    data: bytes
    offset_token: str

    @property
    def cost(self) -> int:
        return len(self.data) + len(self.offset_token) + _BATCH_OVERHEAD_BYTES


class Outbox:
    """Once a batch has its number it never changes, and it leaves only by being answered."""

    def __init__(self, options: ProducerOptions) -> None:
        self._options = options
        self.status = Status()
        self.window = 0  # Zero until the first call has opened.
        self.generation = 0  # Zero while the next call is to make a fresh open.
        self.queue: deque[Batch] = deque()  # Numbered from status.sequence + 1.
        self.in_flight = 0  # How many of them were sent on this call.
        self.awaited = 0  # The highest sequence whose commit somebody has waited for.
        self.due: float | None = None  # When the filling batch has lingered enough.
        self._hurried = 0
        self._ever_sent = 0
        self._buffered = 0
        self._filling = bytearray()
        self._rows = 0
        self._token = ""

    @property
    def in_doubt(self) -> bool:
        """Whether a gateway without this producer's history could lose a batch or store it twice."""
        return self.status.committed_sequence < max(self.status.sequence, self._ever_sent)

    def make_room(self, size: int) -> bool:
        """Reports whether size more bytes fit, and otherwise sees to it that they will."""
        if self._buffered == 0 or self._buffered + size <= self._options.buffer_bytes:
            return True
        if not self.queue:
            self.seal()
        return False

    def add_row(self, line: bytes, token: str, now: float) -> None:
        limit = min(self._options.batch_bytes, self.status.max_batch_bytes)
        if len(self._filling) + len(line) > limit:
            self.seal()
        self._filling += line
        self._rows += 1
        self._token = token or self._token
        self._buffered += len(line)
        if self._rows >= self._options.batch_rows or len(self._filling) >= limit:
            self.seal()
        elif self._rows == 1:
            self.due = now + self._options.linger

    def add_batch(self, data: bytes, token: str) -> None:
        batch = Batch(self.seal() + 1, data, token)
        self.queue.append(batch)
        self._buffered += batch.cost

    def seal(self) -> int:
        """Numbers the filling batch, if it has rows, and returns the highest sequence."""
        if self._rows:
            data, token = bytes(self._filling), self._token
            self._filling, self._rows, self._token, self.due = bytearray(), 0, "", None
            self._buffered -= len(data)
            self.add_batch(data, token)
        return self.status.sequence + len(self.queue)

    def next_request(self, now: float) -> pb.StreamRequest | None:
        """Puts in flight what fits in the window and in one message."""
        if self.due is not None and self.due <= now and len(self.queue) < self.window:
            self.seal()
        request, room = pb.StreamRequest(), _PACK_BYTES
        while self.in_flight < min(len(self.queue), self.window):
            batch = self.queue[self.in_flight]
            room -= batch.cost
            if room < 0 and request.batches:
                break
            request.batches.add(sequence=batch.sequence, data=batch.data, offset_token=batch.offset_token)
            self.in_flight += 1
        sent = self.status.sequence + self.in_flight
        self._ever_sent = max(self._ever_sent, sent)
        if max(self._hurried, self.status.committed_sequence) < self.awaited <= sent:
            request.hurry, self._hurried = True, self.awaited
        return request if request.batches or request.hurry else None

    def opened(self, opened: pb.Opened) -> None:
        remote, s = opened.producer, self.status
        if not (opened.generation and opened.window.batches and opened.window.batch_bytes):
            raise SluiceError("protocol", "the server did not answer open with a generation and a window")
        if not self.window:
            s = replace(s, sequence=remote.last_sequence, offset_token=remote.offset_token)
        elif (remote.log_id != s.log_id or remote.last_sequence < s.sequence) and self.in_doubt:
            raise LogChangedError(
                "producer_forgotten",
                f"the gateway has lost this producer's history: batches from {s.committed_sequence + 1} on"
                " may or may not be in Snowflake",
            )
        self.generation, self.window = opened.generation, opened.window.batches
        self.in_flight = self._hurried = 0
        self.status = replace(s, log_id=remote.log_id, max_batch_bytes=opened.window.batch_bytes)
        self.committed(remote.committed_sequence, remote.committed_offset_token)

    def match(self, results: Sequence[pb.Result]) -> list[Batch]:
        """Returns the batches that results answer."""
        for i, result in enumerate(results):
            if i >= self.in_flight or result.sequence != self.queue[i].sequence:
                raise SluiceError("protocol", f"the server answered batch {result.sequence} out of turn")
        return [self.queue[i] for i in range(len(results))]

    def answered(self, count: int) -> None:
        for _ in range(count):
            batch = self.queue.popleft()
            token = batch.offset_token or self.status.offset_token
            self.status = replace(self.status, sequence=batch.sequence, offset_token=token)
            self._buffered -= batch.cost
        self.in_flight -= count

    def committed(self, sequence: int, token: str) -> None:
        if sequence > self.status.committed_sequence:
            self.status = replace(self.status, committed_sequence=sequence, committed_offset_token=token)
