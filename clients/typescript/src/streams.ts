// Commands' and jobs' output, and files' bytes, as they come.
import { Readable } from "node:stream";

import { RequestError } from "./errors.js";
import type { CallProgress, CallWaiting, Job, UploadRequest } from "./generated/palier/v1/agent.js";
import type { BashArgs, BashOutput, WriteFileOutput } from "./generated/palier/v1/tools.js";
import type { Link } from "./link.js";
import { type CallOptions, type Input, type Output, outputOf } from "./results.js";

/** gRPC queues 16 messages, so this also bounds what an upload keeps in memory. */
const PIECE_BYTES = 256 << 10;

/** A piece of output. */
export interface Chunk {
  type: "stdout" | "stderr";
  /** The bytes. */
  data: Uint8Array;
  /** The same as UTF-8, less `env_from` secrets. A character or a secret that chunks share comes with the last. */
  text: string;
}

/** One step of a command. `result` is the last. */
export type CommandEvent =
  | ({ type: "waiting" } & CallWaiting)
  | ({ type: "progress" } & CallProgress)
  | { type: "started" }
  | Chunk
  | {
      type: "result";
      result: Output<BashOutput>;
      /** Set if a remote connection broke while the command ran. The chunks then stop short, but not `result`. */
      missedOutput?: true;
    };

/** One step of a job. `ended` is the last. To go on after a chunk, follow from its `offset + data.length`. */
export type JobEvent = (Chunk & { offset: number }) | { type: "ended"; job: Job };

/** A file's content: text, bytes, or a Node or web stream of them. */
export type Content = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** Makes chunks, keeping characters whole across them. */
class Chunks {
  readonly #decoders = {
    stdout: new TextDecoder("utf-8", { ignoreBOM: true }),
    stderr: new TextDecoder("utf-8", { ignoreBOM: true }),
  };

  of(event: { stdout?: Uint8Array; stderr?: Uint8Array; redacted?: Uint8Array }): Chunk | undefined {
    const type = event.stdout ? "stdout" : "stderr";
    const data = event[type];
    return data && { type, data, text: this.#decoders[type].decode(event.redacted ?? data, { stream: true }) };
  }

  /** Stands for characters that the output ended in the middle of. */
  *rest(): Generator<Chunk> {
    for (const type of ["stdout", "stderr"] as const) {
      const text = this.#decoders[type].decode();
      if (text) yield { type, data: new Uint8Array(), text };
    }
  }
}

/** @internal */
export async function* command(link: Link, bash: Input<BashArgs>, options: CallOptions): AsyncGenerator<CommandEvent> {
  // The options may be an AbortController, whose signal a spread would not copy.
  const { signal, traceparent } = options;
  const chunks = new Chunks();
  let gap: { missedOutput?: true } = {};
  const onBreak = () => (gap = { missedOutput: true });
  for await (const { event = {} } of link.receive(
    "invokeStream",
    { call: { bash } },
    { signal, traceparent, onBreak },
  )) {
    const chunk = chunks.of(event);
    if (chunk) yield chunk;
    if (event.waiting) yield { type: "waiting", ...event.waiting };
    if (event.progress) yield { type: "progress", ...event.progress };
    if (event.started) {
      gap = {};
      yield { type: "started" };
    }
    if (event.result) {
      yield* chunks.rest();
      yield { type: "result", result: outputOf("bash", event.result), ...gap };
      return;
    }
  }
  throw cutShort();
}

/** @internal */
export async function* job(link: Link, jobId: string, from: number, signal?: AbortSignal): AsyncGenerator<JobEvent> {
  const chunks = new Chunks();
  for await (const { offset, ...event } of link.receive("followJob", { jobId, offset: from }, { signal })) {
    const chunk = chunks.of(event);
    if (chunk) yield { ...chunk, offset };
    if (event.ended) {
      for (const rest of chunks.rest()) yield { ...rest, offset };
      yield { type: "ended", job: event.ended };
      return;
    }
  }
  throw cutShort();
}

/** @internal */
export function download(link: Link, path: string, { signal, traceparent }: CallOptions): Readable {
  const destroyed = new AbortController();
  const replies = link.receive("download", { path }, { signal: destroyed.signal, traceparent });
  async function nextPiece(): Promise<Uint8Array | null> {
    for (let reply = await replies.next(); !reply.done; reply = await replies.next()) {
      const { data, result } = reply.value;
      if (data?.length) return data;
      if (result) {
        outputOf("stat", result);
        return null;
      }
    }
    throw cutShort();
  }
  // Readable.from would wait for the next piece before it let go, and so could not withdraw a prompt.
  return new Readable({
    signal,
    read() {
      nextPiece().then(this.push.bind(this), this.destroy.bind(this));
    },
    destroy(error, done) {
      destroyed.abort();
      void replies.return(undefined).then(() => done(error));
    },
  });
}

/** @internal */
export async function upload(
  link: Link,
  path: string,
  content: Content,
  options: CallOptions,
): Promise<Output<WriteFileOutput>> {
  async function* requests(): AsyncGenerator<UploadRequest> {
    yield { start: { sessionId: link.sessionId, path } };
    for await (const part of typeof content === "string" || content instanceof Uint8Array ? [content] : content) {
      const bytes = typeof part === "string" ? Buffer.from(part) : part;
      if (!(bytes instanceof Uint8Array)) throw new RequestError("invalid_request", "a file takes only text and bytes");
      // Each is a copy, since it is encoded later, and a source may fill the same buffer again.
      for (let at = 0; at < bytes.length; at += PIECE_BYTES) {
        yield { data: Buffer.from(bytes.subarray(at, at + PIECE_BYTES)) };
      }
    }
    yield { end: true };
  }
  // A stream may fail before it is read, as one of a missing file does. Reading it then throws that error.
  const stream = content instanceof Readable ? content.on("error", () => undefined) : undefined;
  try {
    return outputOf("writeFile", (await link.send("upload", requests(), options)).result);
  } finally {
    stream?.destroy();
  }
}

function cutShort(): RequestError {
  return new RequestError("daemon_failed", "the daemon ended the stream before its last message");
}
