import { ClosedError } from "./errors.js";
import { type ProducerOptions, type WaitOptions, withDefaults } from "./options.js";
import { Producer, until } from "./producer.js";
import { type Link, Session, type Token } from "./session.js";

export interface CommonOptions {
  /** A function is called at every connection, and again if the gateway refuses what it returned. */
  token?: Token;
}

/** What the clients for Node and for browsers share. */
export abstract class BaseClient {
  readonly #link: Link;
  readonly #token: Token | undefined;
  readonly #sessions = new Set<Session>();
  #closed = false;

  protected constructor(link: Link, token: Token | undefined) {
    this.#link = link;
    this.#token = token;
  }

  /** Starts a producer once the gateway has answered. Passing failures are retried; the signal bounds only this. */
  async open(stream: string, options: ProducerOptions & WaitOptions = {}): Promise<Producer> {
    if (this.#closed) throw new ClosedError();
    const settings = withDefaults(options);
    const session = new Session(stream, settings);
    this.#sessions.add(session);
    void session.run(this.#link, this.#token).then(() => this.#sessions.delete(session));
    try {
      await until(session, () => session.outbox.window > 0, options.signal);
    } catch (error) {
      session.end();
      throw error;
    }
    return new Producer(session, settings);
  }

  /** Drops the connection. Close producers first: any still open fail with ClosedError. */
  close(): void {
    this.#closed = true;
    for (const session of this.#sessions) session.end();
  }
}

/** Its error does not quote the URL, which may hold a password. */
export function checkUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== `${url.origin}/`) {
    throw new TypeError("the gateway's URL must be http://HOST[:PORT] or https://HOST[:PORT], and no more");
  }
  return url.origin;
}
