// One process's tie to one session: its requests, its hold, and its end.
import { addAbortListener, setMaxListeners } from "node:events";

import type { Connection, Method, Request, RequestOptions, Response } from "./connection.js";
import { type Fault, isFault, RequestError, warn } from "./errors.js";
import type { Reports } from "./generated/palier/v1/agent.js";

type Fields<M extends Method> = Omit<Request<M>, "sessionId">;

export class Link {
  /** Ends every request of this link, with the reason that later ones get too. */
  readonly #ended = new AbortController();
  /** Ends the hold, which closes the session. */
  readonly #released = new AbortController();
  #closing: Promise<Reports | undefined> | undefined;

  constructor(
    readonly daemon: Connection,
    readonly sessionId: string,
    readonly currentTrace?: () => string | undefined,
  ) {
    setMaxListeners(0, this.signal);
  }

  get signal(): AbortSignal {
    return this.#ended.signal;
  }

  /** Has the daemon close the session if this process dies. */
  async hold(): Promise<void> {
    const hold = this.daemon.receive("holdSession", { sessionId: this.sessionId }, { signal: this.#released.signal });
    await hold.next();
    const lose = () => this.#lose();
    // A remote daemon answers each time that the session is held again.
    const keep = (): void => void hold.next().then(({ done }) => (done ? lose() : keep()), lose);
    keep();
  }

  async call<M extends Method>(method: M, fields: Fields<M>, options?: RequestOptions): Promise<Response<M>> {
    using either = this.#either(options);
    const response = this.daemon.call(method, { ...fields, sessionId: this.sessionId }, either);
    return await response.catch((error: unknown) => this.#explain(error, either.signal));
  }

  async *receive<M extends Method>(
    method: M,
    fields: Fields<M>,
    options?: RequestOptions,
  ): AsyncGenerator<Response<M>> {
    using either = this.#either(options);
    try {
      yield* this.daemon.receive(method, { ...fields, sessionId: this.sessionId }, either);
    } catch (error) {
      await this.#explain(error, either.signal);
    }
  }

  async send<M extends Method>(
    method: M,
    all: AsyncIterable<Request<M>>,
    options?: RequestOptions,
  ): Promise<Response<M>> {
    using either = this.#either(options);
    // A stream of requests cannot be sent twice, so it waits for a connection that is known to work.
    if (this.daemon.isRemote) await this.call("describeSession", {}, either);
    const response = this.daemon.send(method, all, either);
    return await response.catch((error: unknown) => this.#explain(error, either.signal));
  }

  /** Closes the session, and waits until its commands have ended. One that is gone has no reports. */
  close(): Promise<Reports | undefined> {
    return (this.#closing ??= this.#close());
  }

  /** Lets go of the session. Unless it is held, it stays open. Harmless to repeat. */
  release(reason = new RequestError("session_closed", "this program has detached from the session")): void {
    this.#ended.abort(reason);
    this.#released.abort();
    this.daemon.close();
  }

  async #close(): Promise<Reports | undefined> {
    if (this.signal.aborted) return undefined;
    this.#ended.abort(new RequestError("session_closed", "the session is closed"));
    try {
      return (await this.daemon.call("closeSession", { sessionId: this.sessionId })).reports;
    } catch (error) {
      if (this.daemon.isRemote && isFault(error, "unavailable"))
        warn(`session ${this.sessionId} may still be open: ${error.message}`);
      if (isFault(error, "not_found", "unavailable")) return undefined;
      throw error;
    } finally {
      this.release();
    }
  }

  #lose(): void {
    if (this.signal.aborted) return;
    const stopped = this.daemon.isRemote ? "stopped or stayed out of reach" : "stopped";
    const causes = `it was closed from outside or has expired, or the daemon ${stopped}`;
    this.release(new RequestError("session_lost", `session ${this.sessionId} was lost: ${causes}. Open a new one`));
  }

  /** Throws `error`, unless the real trouble is that the session has gone. Only the daemon can tell. */
  async #explain(error: unknown, signal: AbortSignal): Promise<never> {
    // That a call may have run matters more than that its session is gone.
    if (isFault(error, "connection_broken")) {
      if (isFault(error.cause, "not_found")) this.#lose();
      throw error;
    }
    // A remote session outlasts its connection.
    const signs: Fault[] = this.daemon.isRemote ? ["not_found"] : ["not_found", "unavailable"];
    if (isFault(error, ...signs, "daemon_failed")) {
      await this.daemon.call("describeSession", { sessionId: this.sessionId }, { signal }).catch((answer: unknown) => {
        if (isFault(answer, ...signs)) this.#lose();
      });
    }
    signal.throwIfAborted();
    throw error;
  }

  /** The options, with a signal that this link's end aborts too. In Node 20, `AbortSignal.any` would leak a little. */
  #either(options: RequestOptions = {}): Disposable & RequestOptions & { signal: AbortSignal } {
    const { signal, onBreak, traceparent = this.currentTrace?.() } = options;
    const either = new AbortController();
    const sources = signal ? [signal, this.signal] : [this.signal];
    for (const source of sources) source.throwIfAborted();
    const listeners = sources.map((source) => addAbortListener(source, () => either.abort(source.reason)));
    return {
      signal: either.signal,
      onBreak,
      traceparent,
      [Symbol.dispose]: () => listeners.forEach((one) => one[Symbol.dispose]()),
    };
  }
}
