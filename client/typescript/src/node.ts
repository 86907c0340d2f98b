// Sends rows to a Sluice gateway, exactly once, over one pipelined gRPC stream for each producer.

import type { SecureContextOptions } from "node:tls";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { BaseClient, checkUrl, type CommonOptions } from "./client.js";
import { IngestService } from "./gen/sluice/v1/ingest_pb.js";

export * from "./common.js";

export interface ClientOptions extends CommonOptions {
  /** For an https URL: `ca`, and `cert` and `key`. The default trusts Node's roots. */
  tls?: SecureContextOptions;
}

/** A connection to a gateway, such as http://127.0.0.1:8470, shared by any number of producers. */
export class Client extends BaseClient {
  readonly #connection: Http2SessionManager;

  constructor(url: string, { token, tls }: ClientOptions = {}) {
    const baseUrl = checkUrl(url);
    if (tls && !baseUrl.startsWith("https:")) throw new TypeError("tls is set, so the URL must start with https");
    const sessionManager = new Http2SessionManager(baseUrl, { pingIntervalMs: 30_000, pingTimeoutMs: 20_000 }, tls);
    const service = createClient(IngestService, createGrpcTransport({ baseUrl, sessionManager }));
    super(service.stream, token);
    this.#connection = sessionManager;
  }

  override close(): void {
    super.close();
    this.#connection.abort();
  }
}
