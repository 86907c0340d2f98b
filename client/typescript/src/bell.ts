/** Wakes whoever waits for a change. A wait that ends leaves no timer or listener behind. */
export class Bell {
  readonly #waiters = new Set<() => void>();

  ring(): void {
    for (const wake of this.#waiters) wake();
  }

  /** Resolves at the next ring, after timeoutMs, or when signal aborts. */
  wait(timeoutMs = Infinity, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", wake);
        this.#waiters.delete(wake);
        resolve();
      };
      const timer = timeoutMs < Infinity ? setTimeout(wake, Math.min(timeoutMs, 2 ** 31 - 1)) : undefined;
      signal?.addEventListener("abort", wake);
      this.#waiters.add(wake);
      if (signal?.aborted) wake();
    });
  }
}
