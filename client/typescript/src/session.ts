import type { CallOptions } from "@connectrpc/connect";
import { Bell } from "./bell.js";
import { ClosedError, explain, LogChangedError, rowErrors, SluiceError } from "./errors.js";
import type { Result, StreamResponse } from "./gen/sluice/v1/ingest_pb.js";
import type { Settings } from "./options.js";
import { Outbox, type Request } from "./outbox.js";
import { RetryPolicy } from "./retry.js";
import { hex } from "./rows.js";

/** The Stream RPC, or something that behaves like it. */
export type Link = (requests: AsyncIterable<Request>, options: CallOptions) => AsyncIterable<StreamResponse>;

/** An API key, or a function that returns a key or token. */
export type Token = string | (() => string | Promise<string>);

interface Call {
  readonly abort: AbortController;
  opened: boolean;
  draining: boolean;
  /** A batch was stored, or the call opened with none waiting. */
  progressed: boolean;
}

/** Makes one call after another, to empty an outbox, until it is closed or has failed. */
export class Session {
  readonly name: string;
  readonly outbox: Outbox;
  /** Rung for the producer's callers, and for the sender. */
  readonly changed = new Bell();
  readonly work = new Bell();
  closing = false;
  /** Final. */
  error: SluiceError | undefined;
  /** It ended by a close, with every batch durable. */
  clean = false;

  readonly #stream: string;
  readonly #settings: Settings;
  #call: Call | undefined;

  constructor(stream: string, settings: Settings) {
    this.name = settings.name || `${settings.namePrefix || "js"}:${hex(crypto.getRandomValues(new Uint8Array(16)))}`;
    this.outbox = new Outbox(settings);
    this.#stream = stream;
    this.#settings = settings;
  }

  /** Gives up whatever is unanswered. */
  end(error?: SluiceError): void {
    if (this.error) return;
    this.clean = !error && this.#finished();
    this.error = error ?? new ClosedError();
    this.#call?.abort.abort();
    this.changed.ring();
    this.work.ring();
  }

  /** Never rejects. */
  async run(link: Link, token: Token | undefined): Promise<void> {
    try {
      this.end(await this.#reconnectUntilFinal(link, token));
    } catch (cause) {
      this.end(new SluiceError("callback_failed", "onRetry threw", false, cause));
    }
  }

  /** Releasing the name is not worth another connection: the gateway forgets it in time. */
  #finished(): boolean {
    return this.closing && this.outbox.queue.length === 0;
  }

  #over(): boolean {
    return this.error !== undefined || this.#finished();
  }

  async #reconnectUntilFinal(link: Link, token: Token | undefined): Promise<SluiceError | undefined> {
    const box = this.outbox;
    const policy = new RetryPolicy(this.#settings.retryForMs, typeof token === "function");
    while (!this.#over()) {
      const call = { abort: new AbortController(), opened: false, draining: false, progressed: false };
      const error = await this.#converse(link, token, call);
      const [first] = box.queue;
      if (first && box.inFlight > 0) [error.sequence, error.offsetToken] = [Number(first.sequence), first.offsetToken];
      box.inFlight = 0;
      if (this.#over()) break;
      // Never with a chosen name: a fencing may have been forgotten too.
      if (error instanceof LogChangedError && box.generation && !this.#settings.name && !box.inDoubt) {
        box.generation = 0n;
        continue;
      }
      const delayMs = policy.delayMs(performance.now(), error, call.progressed, box.window > 0);
      if (delayMs === undefined) return error;
      await this.#settings.onRetry?.(error, delayMs);
      const until = performance.now() + delayMs;
      while (!this.#over() && performance.now() < until) await this.work.wait(until - performance.now());
    }
    return undefined;
  }

  /** Makes one call, and returns why it ended. */
  async #converse(link: Link, token: Token | undefined, call: Call): Promise<SluiceError> {
    this.#call = call;
    try {
      const headers = await credentials(token);
      call.abort.signal.throwIfAborted();
      for await (const response of link(this.#requests(call), { headers, signal: call.abort.signal })) {
        await this.#handle(call, response);
      }
      return new SluiceError("draining", "the gateway ended the stream", true);
    } catch (failure) {
      return explain(failure);
    } finally {
      call.abort.abort();
    }
  }

  async *#requests(call: Call): AsyncGenerator<Request> {
    const { outbox: box, name: producer } = this;
    const { format, permanent, name } = this.#settings;
    yield { open: { stream: this.#stream, producer, generation: box.generation, format, permanent } };
    while (!call.abort.signal.aborted) {
      if (call.opened && this.#finished()) {
        yield { close: { release: !name } };
        return;
      }
      if (call.draining) return;
      const now = performance.now();
      const request = call.opened ? box.nextRequest(now) : undefined;
      if (request) yield request;
      else await this.work.wait(box.due > now ? box.due - now : Infinity, call.abort.signal);
    }
  }

  async #handle(call: Call, response: StreamResponse): Promise<void> {
    const box = this.outbox;
    if (!call.opened) {
      box.opened(response.opened);
      [call.opened, call.progressed] = [true, box.queue.length === 0];
    }
    for (const result of response.results) {
      await this.#settle(result);
      call.progressed = true;
    }
    if (response.committed) box.committed(response.committed.sequence, response.committed.offsetToken);
    call.draining ||= response.drain !== undefined;
    this.changed.ring();
    this.work.ring();
  }

  /** Reports a batch before it leaves the queue, and so before flush resolves. */
  async #settle(result: Result): Promise<void> {
    const batch = this.outbox.expect(result.sequence);
    const { accepted, rejected, filtered, deduplicated, duplicate } = result;
    const facts = { accepted, rejected, filtered, deduplicated, duplicate, errors: rowErrors(result.errors) };
    try {
      if (!this.error) await this.#settings.onResult?.({ ...batch, ...facts, sequence: Number(batch.sequence) });
    } catch (cause) {
      this.end(new SluiceError("callback_failed", "onResult threw", false, cause));
    }
    this.outbox.answered(batch);
  }
}

async function credentials(token: Token | undefined): Promise<Record<string, string>> {
  if (token === undefined) return {};
  let secret: unknown;
  try {
    secret = typeof token === "string" ? token : await token();
  } catch (cause) {
    throw new SluiceError("token_unavailable", "the token callback threw", true, cause);
  }
  // The error for a bad header would quote it.
  if (typeof secret !== "string" || !/^[!-~]+$/.test(secret)) {
    throw new SluiceError("unauthenticated", "a token must be a string of printable ASCII, with no line break");
  }
  return { authorization: `Bearer ${secret}` };
}
