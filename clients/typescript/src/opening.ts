// What a session is opened with.
import { realpathSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";

import type { Callbacks } from "./approver.js";
import type { DaemonOptions } from "./daemon.js";
import { messageOf, RequestError } from "./errors.js";
import type { OpenSessionRequest } from "./generated/palier/v1/agent.js";

export interface AttachOptions extends Callbacks, DaemonOptions {
  /**
   * Ties the session to this process: it never expires, and closes when the process dies. One that nobody holds lives
   * on with its jobs until its idle timeout. Default: true for `open`, and false for `attach`.
   */
  hold?: boolean;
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

type PassedOn = "idleTimeoutSeconds" | "allowHosts" | "allowRead" | "allowWrite" | "maxOutputBytes";

export type OpenOptions = Profile &
  AttachOptions &
  Partial<Pick<OpenSessionRequest, PassedOn>> & {
    /** The directory that the agent works in. Default: its parent's, or else the current one. */
    workspace?: string;
    /** Makes this a subagent of that session. */
    parent?: { id: string };
    /** Commands get an allow-listed part of it. Default: this process's. */
    environment?: Record<string, string | undefined>;
  };

export function openRequest(options: OpenOptions): OpenSessionRequest {
  const { workspace, parent, allowHosts = [], allowRead = [], allowWrite = [] } = options;
  // To the daemon no id means no parent, and so none of a parent's limits.
  if (parent !== undefined && !parent.id) throw new RequestError("invalid_request", "`parent` has no id");
  return {
    ...profile(options),
    workspace: parent && workspace === undefined ? "" : spell(workspace ?? "."),
    parentId: parent?.id ?? "",
    environment: sendable(options.environment ?? process.env),
    idleTimeoutSeconds: options.idleTimeoutSeconds,
    maxOutputBytes: options.maxOutputBytes,
    allowHosts,
    allowRead: allowRead.map(absolute),
    allowWrite: allowWrite.map(absolute),
  };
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
