// A connection over mutual TLS, which may break. What is safe to send again is sent again.
import { randomUUID } from "node:crypto";
import { addAbortListener, setMaxListeners } from "node:events";
import { isIP } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { checkServerIdentity, createSecureContext, type SecureContext } from "node:tls";

import { Client, connectivityState, credentials, type ServiceError, status } from "@grpc/grpc-js";

import { CHANNEL_OPTIONS, Connection, isAgents } from "./connection.js";
import type { Method, Request, RequestOptions, Response } from "./connection.js";
import { isFault, messageOf, RequestError } from "./errors.js";
import { diagnose, hostOf, readCredentials, type Remote } from "./server.js";

/** How long the daemon keeps a session whose hold has broken, unless its config says otherwise. */
const LINGER_MS = 60_000;
const RESEND_MS = 15_000;
/** A held session closes by itself, so its client need not wait long to close it. */
const CLOSE_MS = 2000;
const PAUSE_MS = 100;
const REDIAL_MS = 500;
/** A request that lasted this long had a connection that worked, so its end is a new break. */
const STEADY_MS = 2000;
/** gRPC puts no limit on a handshake, and a peer that takes a connection may never answer. */
const CONNECT_MS = 10_000;
const REMOTE_OPTIONS = {
  ...CHANNEL_OPTIONS,
  "grpc.service_config_disable_resolution": 1,
  // Pings find a connection that has died without a word.
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 10_000,
};
/**
 * The methods that may be sent twice, and for how long after a break. Any other is sent again only if it has never left
 * this process. The daemon runs a call once, however often it gets its `requestId`.
 */
const REPEATABLE: Partial<Record<Method, number>> = {
  invoke: RESEND_MS,
  invokeStream: RESEND_MS,
  describeSession: RESEND_MS,
  listTools: RESEND_MS,
  listJobs: RESEND_MS,
  listReports: RESEND_MS,
  listPorts: RESEND_MS,
  listSessions: RESEND_MS,
  listChanges: RESEND_MS,
  diffChanges: RESEND_MS,
  stat: RESEND_MS,
  followJob: RESEND_MS,
  readLog: RESEND_MS,
  answerPrompt: RESEND_MS,
  holdSession: LINGER_MS,
  cancelCall: LINGER_MS,
  watchPrompts: Infinity,
  closeSession: CLOSE_MS,
};
// gRPC tells these cases apart only by its words.
const NEVER_SENT = /^(No connection established|Name resolution failed|Channel closed before call started)/;
const CUT_OFF = /^(Call cancelled|Received RST_STREAM|Write error|Failed to start HTTP\/2 stream)/;
const DAEMONS_OWN = /^(the daemon is stopping|the daemon cannot start|nothing was done|the session's ports)/;

const isCall = (method: Method) => method === "invoke" || method === "invokeStream";
/** An upload is among these through the `describeSession` that goes before it. */
const needsApprover = (method: Method) => isCall(method) || method === "download" || method === "describeSession";

/** Where one request stands. */
interface Progress {
  /** Whether the connection has broken after the request may have reached the daemon. */
  hasBroken: boolean;
  /** When to give up, during an outage. */
  deadline?: number;
}

export class RemoteConnection extends Connection {
  readonly isRemote = true;
  protected readonly maxRequestBytes = 16 << 20;
  readonly #remote: Remote;
  #client: Client;
  #dialledAt = performance.now();
  /** Until it has, a failure to connect is more likely a wrong setting than an outage, and is thrown at once. */
  #hasConnected = false;
  /** While the stream of prompts is broken a call waits, since it would find no approver. */
  #isWatchBroken = false;
  readonly #cancellations = new Set<Promise<unknown>>();
  readonly #closed = new AbortController();

  constructor(remote: Remote) {
    super();
    this.#remote = remote;
    this.#client = dial(remote);
    setMaxListeners(0, this.#closed.signal);
  }

  override async call<M extends Method>(method: M, request: Request<M>, options: RequestOptions = {}) {
    const once = async function* (send: () => Promise<Response<M>>) {
      yield await send();
    };
    const attempt = (sent: Request<M>, named: RequestOptions) => once(() => super.call(method, sent, named));
    for await (const response of this.#resume(method, request, options, attempt)) return response;
    throw new RequestError("daemon_failed", "the daemon sent no response");
  }

  override receive<M extends Method>(method: M, request: Request<M>, options: RequestOptions = {}) {
    return this.#resume(method, request, options, (sent, named) => super.receive(method, sent, named));
  }

  override async send<M extends Method>(method: M, all: AsyncIterable<Request<M>>, options: RequestOptions = {}) {
    try {
      return await super.send(method, all, options);
    } catch (error) {
      const details = whyBroken(error);
      throw details === undefined ? this.#clarify(method, error) : interrupted(details, error);
    }
  }

  close(): void {
    // Closing the channel would leave running the calls that are being cancelled.
    const patience = sleep(CLOSE_MS, undefined, { ref: false });
    void Promise.race([Promise.allSettled(this.#cancellations), patience]).then(() => {
      this.#closed.abort(new RequestError("unavailable", "the connection to the daemon is closed"));
      this.#client.close();
    });
  }

  protected clientFor(): Client {
    this.#closed.signal.throwIfAborted();
    return this.#client;
  }

  /** A request's responses, across any number of connections. */
  async *#resume<M extends Method>(
    method: M,
    given: Request<M>,
    options: RequestOptions,
    attempt: (request: Request<M>, options: RequestOptions) => AsyncIterable<Response<M>>,
  ): AsyncGenerator<Response<M>> {
    const { signal, onBreak } = options;
    signal?.throwIfAborted();
    const request: Record<string, unknown> = { ...given };
    const requestId = isCall(method) ? randomUUID() : undefined;
    const progress: Progress = { hasBroken: false };
    let isRunning = isCall(method);
    const cancel = () => {
      if (isRunning) this.#cancel({ ...request, requestId });
      isRunning = false;
    };
    using _ = signal && addAbortListener(signal, cancel);
    try {
      for (;;) {
        while (this.#isWatchBroken && needsApprover(method)) {
          await this.#pause(method, progress, "the stream of prompts is broken", signal);
        }
        const sentAt = performance.now();
        const watchdog = setTimeout(() => this.#redial(connectivityState.CONNECTING), CONNECT_MS).unref();
        try {
          for await (const response of attempt(request, { ...options, requestId })) {
            [this.#hasConnected, progress.deadline] = [true, undefined];
            if (method === "watchPrompts") this.#isWatchBroken = false;
            if (method === "invoke" || (response as Response<"invokeStream">).event?.result) isRunning = false;
            Object.assign(request, cursorAfter(method, response));
            yield response;
          }
          return;
        } catch (error) {
          const details = whyBroken(error);
          if (details === undefined) throw error;
          if (method === "watchPrompts") this.#isWatchBroken = true;
          if (NEVER_SENT.test(details)) {
            if (!this.#hasConnected) throw this.#giveUp(method, progress, details);
            this.#redial(connectivityState.TRANSIENT_FAILURE);
          } else {
            this.#hasConnected = progress.hasBroken = true;
            onBreak?.();
            if (performance.now() - sentAt > STEADY_MS) progress.deadline = undefined;
            if (!(method in REPEATABLE)) throw this.#giveUp(method, progress, details);
          }
          await this.#pause(method, progress, details, signal);
        } finally {
          clearTimeout(watchdog);
        }
      }
    } catch (error) {
      isRunning = false;
      // No refusal of a repeat, nor the loss of its session, may read as if the call had not run.
      const hidesCall = error instanceof RequestError && !["connection_broken", "session_closed"].includes(error.fault);
      throw hidesCall && isCall(method) && progress.hasBroken
        ? interrupted(error.message, error)
        : this.#clarify(method, error);
    } finally {
      if (method === "watchPrompts") this.#isWatchBroken = false;
      cancel();
    }
  }

  async #pause(method: Method, progress: Progress, details: string, signal: AbortSignal | undefined): Promise<void> {
    progress.deadline ??= performance.now() + (REPEATABLE[method] ?? RESEND_MS);
    if (performance.now() > progress.deadline) throw this.#giveUp(method, progress, details);
    await sleep(PAUSE_MS);
    signal?.throwIfAborted();
  }

  #giveUp(method: Method, { hasBroken }: Progress, details: string): RequestError {
    const cause = details.startsWith("Channel closed") ? "it does not answer" : diagnose(this.#remote, details);
    if (hasBroken && (isCall(method) || !(method in REPEATABLE))) return interrupted(cause);
    return new RequestError("unavailable", `cannot connect to the daemon at ${this.#remote.address}: ${cause}`);
  }

  /** The error, in other words where the daemon's own would mislead. */
  #clarify(method: Method, error: unknown): unknown {
    const { code, details } = statusOf(error);
    if (code === status.UNAVAILABLE) {
      return new RequestError("unavailable", `${details}, so the request did not start`, { cause: error });
    }
    if (code !== status.PERMISSION_DENIED || isAgents(method)) return error;
    const needed = "Approvals, changes, ports, the log and the list of sessions need a certificate from the daemon's";
    const message = `${details}. ${needed} \`operator_ca\`, and this client has ${this.#remote.certificate}`;
    return new RequestError("refused", message, { cause: error });
  }

  #cancel({ sessionId, requestId }: Request<"cancelCall">): void {
    const told = this.call("cancelCall", { sessionId, requestId }, { signal: this.#closed.signal })
      .catch(() => undefined)
      .finally(() => this.#cancellations.delete(told));
    this.#cancellations.add(told);
  }

  /** Starts afresh if the channel is stuck in that state. A pod may have a new address, and a certificate be renewed. */
  #redial(stuck: connectivityState): void {
    const old = this.#client;
    if (old.getChannel().getConnectivityState(false) !== stuck) return;
    if (performance.now() - this.#dialledAt < REDIAL_MS) return;
    this.#dialledAt = performance.now();
    try {
      this.#client = dial(this.#remote);
      old.close();
    } catch (error) {
      // The files may be in the middle of being replaced.
      if (!isFault(error, "invalid_request")) throw error;
    }
  }
}

function dial(remote: Remote): Client {
  const { ca, certificate, key } = readCredentials(remote);
  const host = hostOf(remote);
  let context: SecureContext;
  try {
    context = createSecureContext({ ca, cert: certificate, key, minVersion: "TLSv1.3" });
  } catch (cause) {
    throw new RequestError("invalid_request", `cannot use ${remote.certificate}: ${messageOf(cause)}`, { cause });
  }
  const secure = credentials.createFromSecureContext(context, {
    rejectUnauthorized: true,
    checkServerIdentity: (_, presented) => checkServerIdentity(host, presented),
  });
  // gRPC would send an IP address as the server's name, which TLS forbids. The check above is still of the address.
  const name = isIP(host) ? { "grpc.ssl_target_name_override": "palier.invalid" } : {};
  return new Client(`dns:///${remote.address}`, secure, { ...REMOTE_OPTIONS, ...name });
}

/** The fields with which a stream goes on after this response. */
function cursorAfter(method: Method, response: unknown): object | undefined {
  if (method === "followJob") {
    const { offset, stdout, stderr } = response as Response<"followJob">;
    return { offset: offset + ((stdout ?? stderr)?.length ?? 0) };
  }
  const newest = method === "readLog" ? (response as Response<"readLog">).events.at(-1) : undefined;
  return newest && { afterId: newest.id, last: undefined };
}

function statusOf(error: unknown): { code?: status; details: string } {
  const { code, details = "" } = ((error instanceof RequestError ? error.cause : undefined) ??
    {}) as Partial<ServiceError>;
  return { code, details };
}

/** gRPC's words for an error that comes from the connection, and not from the daemon. */
function whyBroken(error: unknown): string | undefined {
  const { code, details } = statusOf(error);
  const isVague = code === status.UNKNOWN || code === status.INTERNAL || code === status.CANCELLED;
  return (code === status.UNAVAILABLE && !DAEMONS_OWN.test(details)) || (isVague && CUT_OFF.test(details))
    ? details
    : undefined;
}

function interrupted(why: string, cause?: unknown): RequestError {
  const broke = `the connection to the daemon broke during the call, and its result cannot be had (${why})`;
  const message = `${broke}. The call may or may not have run: \`palier log\` tells`;
  return new RequestError("connection_broken", message, { cause });
}
