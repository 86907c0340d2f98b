"""Sends rows to a Sluice gateway, exactly once.

A Producer gathers rows into numbered batches and pipelines them over one gRPC stream. It keeps each
batch until the gateway has made it durable, and after any passing failure it reconnects and resends the
batch unchanged, which the gateway recognises. Its memory is bounded: sends block while it is full.

Rows are safe once flush() or close() has returned. AsyncClient is the same for asyncio, and
sluice.v1 holds the generated messages and stub.
"""

from sluice._aio import AsyncClient, AsyncProducer
from sluice._errors import ClosedError, FencedError, LogChangedError, RowError, SluiceError
from sluice._rows import Row
from sluice._sync import Client, Producer
from sluice._types import TLS, Format, ProducerOptions, Result, Status

__all__ = [
    "TLS",
    "AsyncClient",
    "AsyncProducer",
    "Client",
    "ClosedError",
    "FencedError",
    "Format",
    "LogChangedError",
    "Producer",
    "ProducerOptions",
    "Result",
    "Row",
    "RowError",
    "SluiceError",
    "Status",
]
