// One process's tie to one session: its requests, its hold, and its end.
import { addAbortListener, setMaxListeners } from "node:events";

import type { Connection, Method, Request, Response } from "./connection.js";
import { isFault, RequestError } from "./errors.js";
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
  ) {
    setMaxListeners(0, this.signal);
  }

  get signal(): AbortSignal {
    return this.#ended.signal;
  }

  /** Has the daemon close the session if this process dies. */
  async hold(): Promise<void> {
    const hold = this.daemon.receive("holdSession", { sessionId: this.sessionId }, this.#released.signal);
    await hold.next();
    const lose = () => this.#lose();
    hold.next().then(lose, lose);
  }

  async call<M extends Method>(method: M, fields: Fields<M>, signal?: AbortSignal): Promise<Response<M>> {
    using either = this.#either(signal);
    const response = this.daemon.call(method, { ...fields, sessionId: this.sessionId }, either.signal);
    return await response.catch((error: unknown) => this.#explain(error, either.signal));
  }

  async *receive<M extends Method>(method: M, fields: Fields<M>, signal?: AbortSignal): AsyncGenerator<Response<M>> {
    using either = this.#either(signal);
    try {
      yield* this.daemon.receive(method, { ...fields, sessionId: this.sessionId }, either.signal);
    } catch (error) {
      await this.#explain(error, either.signal);
    }
  }

  async send<M extends Method>(method: M, all: AsyncIterable<Request<M>>, signal?: AbortSignal): Promise<Response<M>> {
    using either = this.#either(signal);
    const response = this.daemon.send(method, all, either.signal);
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
      if (isFault(error, "not_found", "unavailable")) return undefined;
      throw error;
    } finally {
      this.release();
    }
  }

  #lose(): void {
    if (this.signal.aborted) return;
    const causes = "it was closed from outside or has expired, or the daemon stopped";
    this.release(new RequestError("session_lost", `session ${this.sessionId} was lost: ${causes}. Open a new one`));
  }

  /** Throws `error`, unless the real trouble is that the session has gone. Only the daemon can tell. */
  async #explain(error: unknown, signal: AbortSignal): Promise<never> {
    if (isFault(error, "not_found", "unavailable", "daemon_failed")) {
      await this.daemon.call("describeSession", { sessionId: this.sessionId }, signal).catch((answer: unknown) => {
        if (isFault(answer, "not_found", "unavailable")) this.#lose();
      });
    }
    signal.throwIfAborted();
    throw error;
  }

  /** As `AbortSignal.any`, which in Node 20 leaks a little for each signal that is made from a long-lived one. */
  #either(signal: AbortSignal | undefined): Disposable & { signal: AbortSignal } {
    const either = new AbortController();
    const sources = signal ? [signal, this.signal] : [this.signal];
    for (const source of sources) source.throwIfAborted();
    const listeners = sources.map((source) => addAbortListener(source, () => either.abort(source.reason)));
    return { signal: either.signal, [Symbol.dispose]: () => listeners.forEach((one) => one[Symbol.dispose]()) };
  }
}
