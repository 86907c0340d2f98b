// Obeys the conformance scenario in internal/e2e: in Node, or bundled into a page.

import { Client, Decimal, type Producer, type Row, SluiceError } from "@sluice/client";
import { Client as WebClient } from "@sluice/client/web";

interface Command {
  do: string;
  url: string;
  ca: string;
  stream: string;
  name: string;
  from: number;
  to: number;
  text: string;
}

const [control, form] = typeof process === "undefined" ? [location.origin, "page"] : process.argv.slice(2);
const seen = { accepted: 0, rejected: 0, duplicates: 0, events: [] as string[] };
let client: Client | WebClient | undefined;
let producer: Producer | undefined;

async function ask(path: string, body: unknown = null): Promise<string> {
  const answer = await fetch(`${String(control)}${path}`, { method: "POST", body: JSON.stringify(body) });
  if (!answer.ok) throw new Error(`${path} answered ${answer.status}`);
  return answer.text();
}

function row(n: number): Row {
  return {
    n,
    big: 2n ** 63n - 1n - BigInt(n),
    amount: new Decimal(`12345678901234567890123456789.${String(n).padStart(9, "0")}`),
    note: 'é"\n😀',
    at: new Date(Date.UTC(2026, 0, 2, 3, 4, 5, 678)),
    raw: Uint8Array.of(0, 255),
    extra: { low: [-(2n ** 63n), new Decimal("0.000000000000000001")] },
  };
}

async function open(c: Command): Promise<Producer> {
  const options = { token: () => ask("/token"), tls: c.ca ? { ca: c.ca } : undefined };
  client = form === "fetch" ? new WebClient(c.url, options) : new Client(c.url, options);
  return client.open(c.stream, {
    ...(c.name ? { name: c.name } : { namePrefix: "conform" }),
    batchRows: 5,
    bufferBytes: 32 << 10,
    onResult: (r) => {
      seen.accepted += r.accepted;
      seen.rejected += r.rejected;
      seen.duplicates += Number(r.duplicate);
      seen.events.push(...r.errors.map((e) => `row ${e.row} ${e.column} ${e.code}`));
    },
    onRetry: (error) => seen.events.push(`retry ${error.code}`),
  });
}

async function obey(c: Command, p: Producer): Promise<void> {
  switch (c.do) {
    case "send":
      for (let n = c.from; n < c.to; n++) await p.send(row(n), { offsetToken: String(n + 1) });
      return;
    case "raw":
      return p.send(c.text);
    case "batch":
      return p.sendBatch(c.text);
    case "flush":
      return p.flush();
    case "commit":
      return p.waitCommitted();
    case "close":
      return p.close();
  }
}

async function report(c: Command): Promise<object> {
  let failure = {};
  try {
    if (c.do === "open") producer = await open(c);
    else if (producer) await obey(c, producer);
  } catch (error) {
    if (error instanceof SluiceError) failure = { error: error.code, errorSequence: error.sequence, errorRows: error.rows.length };
    else failure = { error: error instanceof TypeError ? "invalid" : String(error) };
  }
  const { sequence, offsetToken: token, committedOffsetToken: committed, logId: log } = producer?.status ?? {};
  return { ...failure, ...seen, name: producer?.name, sequence, token, committed, log };
}

for (let last: object | null = null; ; ) {
  const command = JSON.parse(await ask("/next", last)) as Command;
  if (command.do === "exit") break;
  last = await report(command);
}
client?.close();
