// What a session is opened with.
import { realpathSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";

import type { Callbacks } from "./approver.js";
import type { DaemonOptions } from "./daemon.js";
import { messageOf, RequestError } from "./errors.js";
import type { OpenSessionRequest } from "./generated/palier/v1/agent.js";
import type { Server } from "./server.js";

export interface AttachOptions extends Callbacks, DaemonOptions {
  /**
   * Ties the session to this process: it never expires, and closes when the process dies. One that nobody holds lives
   * on with its jobs until its idle timeout. Default: true for `open`, and false for `attach`.
   */
  hold?: boolean;
  /** Gives the W3C `traceparent` of each call that has none of its own, such as a framework's. */
  traceparent?: () => string | undefined;
}

type Profile =
  | {
      /** A profile's name, or the path of its file. */
      agent: string;
      toml?: undefined;
    }
  | {
      /** A profile's text. It can grant, so never build it from a model's or a workspace's text. */
      toml: string;
      agent?: undefined;
    };

type PassedOn =
  "emptyWorkspace" | "labels" | "idleTimeoutSeconds" | "allowHosts" | "allowRead" | "allowWrite" | "maxOutputBytes";

export type OpenOptions = Profile &
  AttachOptions &
  Partial<Pick<OpenSessionRequest, PassedOn>> & {
    /**
     * The directory that the agent works in. Default: its parent's, or else the current one. On a remote daemon it is an
     * absolute path there, and the current one is no default.
     */
    workspace?: string;
    /** Makes this a subagent of that session. Its `server` is then the default. */
    parent?: { id: string; server?: Server };
    /** Commands get an allow-listed part of it. Default: this process's. */
    environment?: Record<string, string | undefined>;
  };

export function openRequest(options: OpenOptions, isRemote: boolean): OpenSessionRequest {
  const { parent, emptyWorkspace = false, labels = {}, allowHosts = [], allowRead = [], allowWrite = [] } = options;
  // To the daemon no id means no parent, and so none of a parent's limits.
  if (parent !== undefined && !parent.id) throw new RequestError("invalid_request", "`parent` has no id");
  const named = profile(options);
  if (isRemote && "profilePath" in named) {
    throw new RequestError("invalid_request", "a remote daemon takes the name of one of its profiles, and not a path");
  }
  if (isRemote && options.environment) {
    throw new RequestError(
      "invalid_request",
      "a remote daemon takes no `environment`: give a command its `env` instead",
    );
  }
  return {
    ...named,
    workspace: workspaceOf(options, isRemote),
    emptyWorkspace,
    labels,
    wrap: undefined,
    parentId: parent?.id ?? "",
    environment: isRemote ? {} : sendable(options.environment ?? process.env),
    idleTimeoutSeconds: options.idleTimeoutSeconds,
    maxOutputBytes: options.maxOutputBytes,
    allowHosts,
    allowRead: allowRead.map(absolute),
    allowWrite: allowWrite.map(absolute),
  };
}

function workspaceOf({ workspace, emptyWorkspace, parent }: OpenOptions, isRemote: boolean): string {
  if (workspace === undefined && (emptyWorkspace || parent)) return "";
  if (emptyWorkspace) throw new RequestError("invalid_request", "give either `workspace` or `emptyWorkspace`");
  if (!isRemote) return spell(workspace ?? ".");
  if (workspace?.startsWith("/")) return workspace;
  const needed = "`workspace`, as an absolute path on the daemon's machine, or `emptyWorkspace: true`";
  throw new RequestError("invalid_request", `a remote session needs ${needed}`);
}

function profile({ agent, toml }: { agent?: string; toml?: string }) {
  if ((agent === undefined) === (toml === undefined)) {
    throw new RequestError("invalid_request", "give either `agent` or `toml`");
  }
  if (agent === undefined) return { profileToml: toml };
  return agent.includes("/") || agent.endsWith(".toml") ? { profilePath: absolute(agent) } : { profileName: agent };
}

/** Links and `..` stay unresolved: whether a profile is trusted depends on them. */
function absolute(path: string): string {
  if (!path) throw new RequestError("invalid_request", "a path is empty");
  return isAbsolute(path) ? path : `${process.cwd()}/${path}`;
}

/** The directory as the user spells it, links and all, since that is how absolute paths will come. */
function spell(directory: string): string {
  let real: string;
  try {
    real = realpathSync.native(directory);
  } catch (cause) {
    throw new RequestError("invalid_request", `cannot use the workspace: ${messageOf(cause)}`, { cause });
  }
  const spelled = resolve(process.env.PWD ?? "", directory);
  try {
    return realpathSync.native(spelled) === real ? spelled : real;
  } catch {
    return real;
  }
}

function sendable(environment: Record<string, string | undefined>): Record<string, string> {
  const set = Object.entries(environment).filter((entry): entry is [string, string] => entry[1] !== undefined);
  // In place of an empty one the daemon would use its own.
  return set.length > 0 ? Object.fromEntries(set) : { PATH: "/usr/bin:/bin" };
}
