import type { Readable } from "node:stream";

import { attachCallbacks } from "./approver.js";
import { Changes } from "./changes.js";
import type { Connection } from "./connection.js";
import { connect, type DaemonOptions, withConnection } from "./daemon.js";
import { isFault, present, RequestError, warn } from "./errors.js";
import { type FileInfo, type Job, Reports, type ToolDefinition } from "./generated/palier/v1/agent.js";
import type { Port } from "./generated/palier/v1/operator.js";
import type { Session as SessionInfo } from "./generated/palier/v1/session.js";
import type { BashArgs, WriteFileOutput } from "./generated/palier/v1/tools.js";
import { Link } from "./link.js";
import { type AttachOptions, type OpenOptions, openRequest } from "./opening.js";
import { type CallOptions, type CallResult, type Input, type Output, outputOf, resultOf } from "./results.js";
import { type Remote, resolveServer, type Server } from "./server.js";
import * as streams from "./streams.js";
import { Tools } from "./tools.js";

type Located = Omit<AttachOptions, "server"> & { server: Remote | undefined };

/**
 * An agent at work in a workspace.
 *
 * ```ts
 * await using session = await Session.open({ agent: "security-auditor" });
 * const { matches } = await session.grep({ pattern: "password" });
 * ```
 */
export class Session extends Tools implements AsyncDisposable {
  /** The id that `attach` takes. */
  readonly id: string;
  /** Diff, undo and apply. They still work once the session has closed. */
  readonly changes: Changes;
  /** The remote daemon. Undefined for the local one. */
  readonly server: Required<Server> | undefined;
  readonly #link: Link;
  readonly #isHeld: boolean;

  private constructor(
    link: Link,
    /** The effective level and tools, the system prompt, the workspace, the gaps and the warnings. */
    readonly info: SessionInfo,
    /** The session's tools, as a model is told of them. */
    readonly tools: readonly ToolDefinition[],
    { hold, executable, server }: Located,
  ) {
    super(link);
    this.id = info.id;
    this.changes = new Changes(info, { executable, server });
    this.server = server;
    this.#link = link;
    this.#isHeld = hold ?? false;
  }

  /** Opens a session, after starting the local daemon if none runs. */
  static async open(options: OpenOptions): Promise<Session> {
    const server = resolveServer(options.server ?? options.parent?.server);
    const request = openRequest(options, server !== undefined);
    const open = (daemon: Connection) => daemon.call("openSession", request);
    return Session.#join({ ...options, server, hold: options.hold ?? true }, open, (link) => link.close());
  }

  /** Attaches to a session that is open, such as one that an earlier process left. */
  static async attach(id: string, options: AttachOptions = {}): Promise<Session> {
    const describe = (daemon: Connection) => daemon.call("describeSession", { sessionId: id });
    return Session.#join({ ...options, server: resolveServer(options.server) }, describe, () => Promise.resolve());
  }

  /** Describes the open sessions that have all of these labels, oldest first. */
  static async list({ labels = {}, ...options }: DaemonOptions & { labels?: Record<string, string> } = {}): Promise<
    SessionInfo[]
  > {
    const { sessions } = await withConnection(options, (daemon) => daemon.call("listSessions", {}));
    return sessions.filter((one) => Object.entries(labels).every(([name, value]) => one.labels[name] === value));
  }

  static async #join(
    options: Located,
    find: (daemon: Connection) => Promise<{ session?: SessionInfo }>,
    giveUp: (link: Link) => Promise<unknown>,
    isRetry = false,
  ): Promise<Session> {
    const daemon = await connect(options);
    let link: Link | undefined;
    try {
      const info = present((await find(daemon)).session);
      link = new Link(daemon, info.id, options.traceparent);
      const gaps = info.gaps.map((gap) => `gap ${gap.name}: ${gap.description}`);
      for (const warning of [...info.warnings, ...gaps]) (options.onWarning ?? warn)(`${info.agent}: ${warning}`);
      const { tools } = await link.call("listTools", {});
      if (options.onApproval ?? options.onQuestion) await attachCallbacks(link, options);
      if (options.hold) await link.hold();
      return new Session(link, info, tools, options);
    } catch (error) {
      if (link) await giveUp(link).catch(() => undefined);
      link?.release();
      daemon.close();
      // A daemon that is exiting can still take a connection. The next attempt starts a new one.
      if (!link && !isRetry && !daemon.isRemote && isFault(error, "unavailable"))
        return Session.#join(options, find, giveUp, true);
      throw error;
    }
  }

  /** Aborts when the session is closed, is detached from, or is found to be lost. Its reason says which. */
  get signal(): AbortSignal {
    return this.#link.signal;
  }

  /** Runs a call as a model wrote it. A refusal or a mistake is a result, since the model can put it right. */
  async call(name: string, args: unknown = {}, options: CallOptions = {}): Promise<CallResult> {
    const json = { name, arguments: typeof args === "string" ? args : JSON.stringify(args) };
    try {
      return resultOf(present((await this.#link.call("invoke", { call: { json } }, options)).result));
    } catch (error) {
      if (!isFault(error, "limit_exceeded")) throw error;
      return { ok: false, status: "error", errorCode: "limit_reached", message: error.message, callId: "", gaps: [] };
    }
  }

  /** Runs a command once the loop over it starts, and gives its output as it comes. Leaving the loop ends it. */
  stream(args: Input<BashArgs>, options: CallOptions = {}): AsyncGenerator<streams.CommandEvent> {
    return streams.command(this.#link, args, options);
  }

  /** Creates or replaces a file, under the rules for write_file. Nothing changes before all of the content has come. */
  upload(path: string, content: streams.Content, options: CallOptions = {}): Promise<Output<WriteFileOutput>> {
    return streams.upload(this.#link, path, content, options);
  }

  /** A file's bytes, under the rules for read_file. If the stream fails, discard what it gave. */
  download(path: string, options: CallOptions = {}): Readable {
    return streams.download(this.#link, path, options);
  }

  /** Says what is at a path, under the rules for read_file. Links are followed. */
  async stat(path: string, options: CallOptions = {}): Promise<Output<FileInfo>> {
    return outputOf("stat", (await this.#link.call("stat", { path }, options)).result);
  }

  /** The jobs that run and the latest that have ended, oldest first. */
  async jobs(): Promise<Job[]> {
    return (await this.#link.call("listJobs", {})).jobs;
  }

  /** A job's output from `offset`, as far back as it is kept and then as it comes. Leaving the loop leaves the job. */
  followJob(id: string, options: CallOptions & { offset?: number } = {}): AsyncGenerator<streams.JobEvent> {
    return streams.job(this.#link, id, options.offset ?? 0, options.signal);
  }

  /** The TCP ports on which this session's commands listen, and those that are published. */
  async ports(): Promise<Port[]> {
    return (await this.#link.call("listPorts", {})).ports;
  }

  /** Makes a port reachable on the host's loopback until the session closes, and returns its number there. */
  async publishPort(port: number, { hostPort }: { hostPort?: number } = {}): Promise<number> {
    return (await this.#link.call("publishPort", { port, hostPort })).hostPort;
  }

  /** Takes that back, and ends the port's connections. */
  async unpublishPort(port: number): Promise<void> {
    await this.#link.call("unpublishPort", { port });
  }

  /** What this session's subagents could not settle. */
  async reports(): Promise<Reports> {
    return (await this.#link.call("listReports", {})).reports ?? Reports.create();
  }

  /** Ends the session with its commands, jobs and subagents, and returns their reports. Harmless to repeat. */
  async close(): Promise<Reports> {
    return (await this.#link.close()) ?? Reports.create();
  }

  /** Cancels this object's calls and callbacks, and leaves the session open with its jobs. It must not be held. */
  detach(): void {
    if (this.#isHeld) throw new RequestError("invalid_request", "a held session can only be closed: use `hold: false`");
    this.#link.release();
  }

  /** Closes a session that this object holds, and detaches from any other. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#isHeld) await this.close();
    else this.detach();
  }
}
