"""Obeys the conformance scenario in internal/e2e, through the blocking or the asyncio form."""

import asyncio
import inspect
import json
import sys
import urllib.request
from collections import Counter
from collections.abc import Awaitable
from datetime import datetime, timezone
from decimal import Decimal
from typing import Any

import sluice

CONTROL, FORM = sys.argv[1:]


def ask(path: str, body: object = None) -> str:
    with urllib.request.urlopen(CONTROL + path, json.dumps(body).encode()) as answer:
        return str(answer.read().decode())


def row(n: int) -> sluice.Row:
    return {
        "n": n,
        "big": 2**63 - 1 - n,
        "amount": Decimal(f"12345678901234567890123456789.{n:09}"),
        "note": 'é"\n😀',
        "at": datetime(2026, 1, 2, 3, 4, 5, 678000, timezone.utc),
        "raw": b"\x00\xff",
        "extra": {"low": [-(2**63), Decimal("1E-18")]},
    }


async def done(outcome: Awaitable[None] | None) -> None:
    if inspect.isawaitable(outcome):
        await outcome


class Driver:
    client: sluice.Client | sluice.AsyncClient
    producer: sluice.Producer | sluice.AsyncProducer | None = None

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.events: list[str] = []

    def on_result(self, r: sluice.Result) -> None:
        self.counts.update(accepted=r.accepted, rejected=r.rejected, duplicates=int(r.duplicate))
        self.events += [f"row {e.row} {e.column} {e.code}" for e in r.errors]

    async def open(self, c: dict[str, Any]) -> None:
        options = sluice.ProducerOptions(
            name=c["name"],
            name_prefix="" if c["name"] else "conform",
            batch_rows=5,
            buffer_bytes=32 << 10,
            on_result=self.on_result,
            on_retry=lambda error, _: self.events.append(f"retry {error.code}"),
        )
        tls = sluice.TLS(c["ca"].encode()) if c["ca"] else None
        if FORM == "sync":
            self.client = sluice.Client(c["url"], token=lambda: ask("/token"), tls=tls)
            self.producer = self.client.open(c["stream"], options)
        else:
            self.client = sluice.AsyncClient(
                c["url"], token=lambda: asyncio.to_thread(ask, "/token"), tls=tls
            )
            self.producer = await self.client.open(c["stream"], options)

    async def obey(self, c: dict[str, Any]) -> None:
        if c["do"] == "open":
            return await self.open(c)
        assert self.producer
        match c["do"]:
            case "send":
                for n in range(c["from"], c["to"]):
                    await done(self.producer.send(row(n), str(n + 1)))
            case "raw":
                await done(self.producer.send(c["text"]))
            case "batch":
                await done(self.producer.send_batch(c["text"].encode()))
            case "flush":
                await done(self.producer.flush())
            case "commit":
                await done(self.producer.wait_committed())
            case "close":
                await done(self.producer.close())

    async def report(self, c: dict[str, Any]) -> dict[str, object]:
        report: dict[str, object] = {}
        try:
            await self.obey(c)
        except sluice.SluiceError as error:
            report = {"error": error.code, "errorSequence": error.sequence, "errorRows": len(error.rows)}
        except ValueError:
            report = {"error": "invalid"}
        if self.producer:
            s = self.producer.status
            report |= {"name": self.producer.name, "sequence": s.sequence, "token": s.offset_token}
            report |= {"committed": s.committed_offset_token, "log": s.log_id}
        return {**report, **self.counts, "events": self.events}


async def main() -> None:
    driver, report = Driver(), None
    while (command := json.loads(await asyncio.to_thread(ask, "/next", report)))["do"] != "exit":
        report = await driver.report(command)
    await done(driver.client.close())


asyncio.run(main())
