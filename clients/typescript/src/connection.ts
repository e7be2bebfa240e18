// The daemon's two gRPC services, as promises and async iterators.
import { addAbortListener } from "node:events";
import { closeSync } from "node:fs";
import { Readable } from "node:stream";

import { Client, credentials, Metadata, type ServiceError, status } from "@grpc/grpc-js";

import { AGENT_SOCKET, OPERATOR_SOCKET } from "./directories.js";
import { type Fault, messageOf, present, RequestError } from "./errors.js";
import { AgentServiceDefinition } from "./generated/palier/v1/agent.js";
import { OperatorServiceDefinition } from "./generated/palier/v1/operator.js";
import type { CallOptions } from "./results.js";
import { socketPath } from "./sockets.js";

const MAX_REQUEST_BYTES = 64 << 20;
export const CHANNEL_OPTIONS = {
  // A prompt can hold a diff of two files that each filled a request.
  "grpc.max_receive_message_length": 4 * MAX_REQUEST_BYTES,
  // A target names a descriptor, whose number may later stand for another directory.
  "grpc.use_local_subchannel_pool": 1,
  // A call must not run twice, and an upload must not be kept in memory for a second try.
  "grpc.enable_retries": 0,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_channelz": 0,
};
const FAULTS: Partial<Record<status, Fault>> = {
  [status.INVALID_ARGUMENT]: "invalid_request",
  [status.NOT_FOUND]: "not_found",
  [status.PERMISSION_DENIED]: "refused",
  [status.FAILED_PRECONDITION]: "refused",
  [status.ALREADY_EXISTS]: "refused",
  [status.RESOURCE_EXHAUSTED]: "limit_exceeded",
  [status.OUT_OF_RANGE]: "limit_exceeded",
  [status.UNAVAILABLE]: "unavailable",
};
const TRACEPARENT = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}(-[!-~]*)?$/;
const METHODS = { ...AgentServiceDefinition.methods, ...OperatorServiceDefinition.methods };

export type Method = keyof typeof METHODS;
export type Request<M extends Method> = Parameters<(typeof METHODS)[M]["requestType"]["fromPartial"]>[0];
export type Response<M extends Method> = ReturnType<(typeof METHODS)[M]["responseType"]["decode"]>;

interface Codec {
  fromPartial(fields: unknown): unknown;
  encode(message: unknown): { finish(): Uint8Array };
}

export interface RequestOptions extends CallOptions {
  /** Hears that a remote connection broke after the request may have reached the daemon. */
  onBreak?: () => void;
  /** The name under which the daemon runs a call once, however often it is sent. */
  requestId?: string;
}

export const isAgents = (method: Method) => method in AgentServiceDefinition.methods;

/** Aborting a call's signal cancels it, and it then rejects with the signal's reason. */
export abstract class Connection {
  abstract readonly isRemote: boolean;
  protected abstract readonly maxRequestBytes: number;
  abstract close(): void;
  protected abstract clientFor(method: Method): Client;

  /** One request, one response. */
  async call<M extends Method>(method: M, request: Request<M>, options: RequestOptions = {}): Promise<Response<M>> {
    const { client, path, encode, decode, metadata, signal } = this.#route(method, options);
    const { response, callback } = expectResponse<Response<M>>();
    const call = client.makeUnaryRequest(path, same, decode, encode(request), metadata, callback);
    using _ = signal && addAbortListener(signal, () => call.cancel());
    return await response.catch((error: unknown) => fail(error, signal));
  }

  /** One request, many responses. The daemon sends no faster than they are read, and leaving the loop cancels. */
  async *receive<M extends Method>(
    method: M,
    request: Request<M>,
    options: RequestOptions = {},
  ): AsyncGenerator<Response<M>> {
    const { client, path, encode, decode, metadata, signal } = this.#route(method, options);
    const call = client.makeServerStreamRequest(path, same, decode, encode(request), metadata);
    // A cancelled call reports an error, even once the loop has been left.
    call.on("error", () => undefined);
    using _ = signal && addAbortListener(signal, () => call.cancel());
    try {
      for await (const response of call) {
        signal?.throwIfAborted();
        yield response as Response<M>;
      }
    } catch (error) {
      fail(error, signal);
    } finally {
      call.cancel();
    }
  }

  /** Many requests, read no faster than the daemon takes them, and one response, which may come before the last. */
  async send<M extends Method>(
    method: M,
    all: AsyncIterable<Request<M>>,
    options: RequestOptions = {},
  ): Promise<Response<M>> {
    const { client, path, encode, decode, metadata, signal } = this.#route(method, options);
    const { response, callback } = expectResponse<Response<M>>();
    const call = client.makeClientStreamRequest(path, encode, decode, metadata, callback);
    using _ = signal && addAbortListener(signal, () => call.cancel());
    const source = Readable.from(all, { highWaterMark: 1 });
    source.on("error", () => call.cancel()).pipe(call);
    try {
      return await response;
    } catch (error) {
      if (source.errored) throw source.errored;
      return fail(error, signal);
    } finally {
      source.destroy();
      call.cancel();
    }
  }

  #route<M extends Method>(method: M, { signal, traceparent, requestId }: RequestOptions) {
    signal?.throwIfAborted();
    const service = isAgents(method) ? AgentServiceDefinition : OperatorServiceDefinition;
    return {
      client: this.clientFor(method),
      signal,
      metadata: metadataOf(traceparent, requestId),
      encode: (request: unknown) => encode(method, request, this.maxRequestBytes),
      path: `/${service.fullName}/${METHODS[method].name}`,
      decode: (bytes: Buffer) => METHODS[method].responseType.decode(bytes) as Response<M>,
    };
  }
}

/** A connection over the daemon's two sockets. */
export class LocalConnection extends Connection {
  readonly isRemote = false;
  protected readonly maxRequestBytes = MAX_REQUEST_BYTES;
  readonly #agent: Client;
  readonly #operator: Client;
  #directory: number | undefined;

  /** Takes over a descriptor from `openSockets`. */
  constructor(directory: number) {
    super();
    const client = (name: string) =>
      new Client(`unix:${socketPath(directory, name)}`, credentials.createInsecure(), CHANNEL_OPTIONS);
    this.#directory = directory;
    this.#agent = client(AGENT_SOCKET);
    this.#operator = client(OPERATOR_SOCKET);
  }

  close(): void {
    this.#agent.close();
    this.#operator.close();
    if (this.#directory !== undefined) closeSync(this.#directory);
    this.#directory = undefined;
  }

  protected clientFor(method: Method): Client {
    return isAgents(method) ? this.#agent : this.#operator;
  }
}

function metadataOf(traceparent: string | undefined, requestId: string | undefined): Metadata {
  const metadata = new Metadata();
  if (requestId) metadata.set("palier-request-id", requestId);
  if (traceparent === undefined) return metadata;
  if (!TRACEPARENT.test(traceparent))
    throw new RequestError("invalid_request", `"${traceparent}" is not a W3C traceparent`);
  metadata.set("traceparent", traceparent);
  return metadata;
}

const same = (bytes: Buffer) => bytes;

function encode(method: Method, request: unknown, maxBytes: number): Buffer {
  const codec: Codec = METHODS[method].requestType;
  let bytes: Uint8Array;
  try {
    const message = codec.fromPartial(request);
    checkNames(request, message);
    bytes = codec.encode(message).finish();
  } catch (cause) {
    throw new RequestError("invalid_request", `an argument cannot be sent: ${messageOf(cause)}`, { cause });
  }
  if (bytes.length > maxBytes) {
    const limit = `${maxBytes >> 20} MiB`;
    throw new RequestError("limit_exceeded", `the request has ${bytes.length} bytes, and the limit is ${limit}`);
  }
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** `fromPartial` drops a name that it does not know, and a misspelled `preview` must not run a command for real. */
function checkNames(given: unknown, kept: unknown): void {
  if (typeof given !== "object" || given === null || given instanceof Uint8Array) return;
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined || value === null) continue;
    if (!Object.hasOwn(kept as object, name)) throw new Error(`there is no argument \`${name}\``);
    checkNames(value, (kept as Record<string, unknown>)[name]);
  }
}

function expectResponse<T>() {
  let callback!: (error: ServiceError | null, response?: T) => void;
  const response = new Promise<T | undefined>((resolve, reject) => {
    callback = (error, response) => (error ? reject(error) : resolve(response));
  }).then(present);
  return { response, callback };
}

/** Throws the error for a gRPC status, in the daemon's words. */
function fail(cause: unknown, signal: AbortSignal | undefined): never {
  signal?.throwIfAborted();
  const { code = status.UNKNOWN, details = messageOf(cause) } = cause as Partial<ServiceError>;
  let message = details;
  if (code === status.UNAVAILABLE) message = `the connection to the daemon was lost (${details})`;
  if (code === status.UNIMPLEMENTED) message = "the daemon is older than this package: upgrade it, and restart it";
  throw new RequestError(FAULTS[code] ?? "daemon_failed", message, { cause });
}
