// Diff, undo and apply.
import type { Method, Request } from "./connection.js";
import { type DaemonOptions, withConnection } from "./daemon.js";
import { isFault, present, ReplayError, RequestError } from "./errors.js";
import { ChangeSet, type Replay, type Selection } from "./generated/palier/v1/changes.js";
import type { Session as SessionInfo } from "./generated/palier/v1/session.js";

/** An id, or the result of a call. */
export type DiffTarget = string | { callId: string; previewId?: string };

export interface DiffOptions {
  /** Only these paths and what lies beneath them. Default: all. */
  paths?: string[];
}

export interface ReplayOptions extends DiffOptions {
  /** Go on where a path has changed since. What is there now is stored first. */
  force?: boolean;
  /** Only say what would be done. */
  dryRun?: boolean;
}

/** What calls have changed. An id is that of a call, a preview, an undo or a session. It outlasts the session. */
export class Changes {
  readonly #session: SessionInfo;
  readonly #daemon: DaemonOptions;

  /** @internal */
  constructor(session: SessionInfo, daemon: DaemonOptions) {
    this.#session = session;
    this.#daemon = daemon;
  }

  /** The workspace's change sets, of every session, newest first. */
  async list({ limit }: { limit?: number } = {}): Promise<ChangeSet[]> {
    return (await this.#call("listChanges", { workspace: this.#session.workspace, limit })).changeSets;
  }

  /** The changes of a result or an id, or all of this session's. If a result or this session has none, it is empty. */
  async diff(of: DiffTarget = this.#session.id, options: DiffOptions = {}): Promise<ChangeSet> {
    return present((await this.#diff(of, options, false)).changes);
  }

  /** The same changes as a patch for `git apply`. */
  async patch(of: DiffTarget = this.#session.id, options: DiffOptions = {}): Promise<Uint8Array> {
    return (await this.#diff(of, options, true)).patch;
  }

  /** Takes back the changes with that id, or all of this session's. If a path has changed since, it throws. */
  undo(id = this.#session.id, options: ReplayOptions = {}): Promise<Replay> {
    return this.#replay("undoChanges", id, options);
  }

  /** Brings a preview's or a container's changes into the workspace. This is the approval: nobody is asked. */
  apply(id: string, options: ReplayOptions = {}): Promise<Replay> {
    return this.#replay("applyChanges", id, options);
  }

  /** Forgets a preview's or a closed container's changes. */
  async drop(id: string): Promise<void> {
    await this.#call("dropChanges", { selection: this.#select(id, {}) });
  }

  async #diff(of: DiffTarget, options: DiffOptions, patch: boolean) {
    const id = typeof of === "string" ? of : (of.previewId ?? of.callId);
    try {
      return await this.#call("diffChanges", { selection: this.#select(id, options), patch });
    } catch (error) {
      // The daemon keeps no change set for what changed nothing. But a bare id may be wrong, and a preview dropped.
      const mayBeEmpty = typeof of === "string" ? of === this.#session.id : !of.previewId;
      if (!mayBeEmpty || !isFault(error, "not_found")) throw error;
      return { changes: ChangeSet.create({ id, workspace: this.#session.workspace }), patch: new Uint8Array() };
    }
  }

  async #replay(method: "undoChanges" | "applyChanges", id: string, options: ReplayOptions): Promise<Replay> {
    const { force, dryRun } = options;
    const replay = present((await this.#call(method, { selection: this.#select(id, options), force, dryRun })).replay);
    if (replay.incomplete || !(replay.done || dryRun)) throw new ReplayError(replay);
    return replay;
  }

  #select(id: string, { paths }: DiffOptions): Selection {
    // To the daemon no id means the latest of any session, and no paths mean all. Neither may happen by accident.
    if (!id) throw new RequestError("invalid_request", "`id` is empty");
    if (paths?.length === 0) throw new RequestError("invalid_request", "`paths` is empty: leave it out to mean all");
    return { workspace: this.#session.workspace, id, paths: paths ?? [] };
  }

  #call<M extends Method>(method: M, request: Request<M>) {
    return withConnection(this.#daemon, (daemon) => daemon.call(method, request));
  }
}
