import type { ErrorCode, Status, ToolResult } from "./generated/palier/v1/agent.js";
import type { Replay } from "./generated/palier/v1/changes.js";

/** The base of this package's errors. */
export class PalierError extends Error {
  override name = "PalierError";
}

/** A tool call did not end as `ok`. A command that ran is `ok`, whatever its exit code. */
export class CallError extends PalierError {
  override name = "CallError";
  /** How the call turned out, such as "denied". */
  readonly status: Status;
  /** Why, such as "not_found". A code that is newer than this package is "unrecognized". */
  readonly errorCode: ErrorCode;
  /** The call's id in the audit log. */
  readonly callId: string;
  /** The names of the protections that this host cannot give. */
  readonly gaps: string[];

  constructor(result: ToolResult) {
    super(result.message);
    this.status = result.status;
    this.errorCode = result.errorCode;
    this.callId = result.callId;
    this.gaps = result.gaps;
  }
}

/** What is wrong with a request, with its session or with the daemon. */
export type Fault =
  | "invalid_request"
  | "not_found"
  | "refused"
  | "limit_exceeded"
  | "session_closed"
  | "session_lost"
  | "connection_broken"
  | "unavailable"
  | "daemon_failed";

/** A request gave no result. */
export class RequestError extends PalierError {
  override name = "RequestError";

  constructor(
    readonly fault: Fault,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** An undo or an apply changed nothing (see `replay.conflicts`), or failed for some paths (`replay.incomplete`). */
export class ReplayError extends PalierError {
  override name = "ReplayError";

  constructor(readonly replay: Replay) {
    super([replay.message, ...(replay.changes?.notes ?? [])].join(" ").trim());
  }
}

export function isFault(error: unknown, ...faults: Fault[]): error is RequestError {
  return error instanceof RequestError && faults.includes(error.fault);
}

/** A part of a response that protobuf takes as optional, and that the daemon always sends. */
export function present<T>(part: T | undefined): T {
  if (part === undefined) throw new RequestError("daemon_failed", "the daemon's response is incomplete");
  return part;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function warn(message: string): void {
  process.emitWarning(message, "PalierWarning");
}
