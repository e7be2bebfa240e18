// What calls take, and what they give back.
import { CallError, present } from "./errors.js";
import type { ErrorCode, Status, ToolResult } from "./generated/palier/v1/agent.js";

/** A message as a caller writes it: lists and maps may be left out. */
export type Input<T> = T extends Uint8Array | string | number | boolean | undefined
  ? T
  : T extends (infer Item)[]
    ? Input<Item>[]
    : string extends keyof T
      ? T
      : { [K in keyof T as Exclude<K, Collections<T>>]: Input<T[K]> } & { [K in Collections<T>]?: Input<T[K]> };

type Collections<T> = { [K in keyof T]-?: T[K] extends unknown[] ? K : string extends keyof T[K] ? K : never }[keyof T];

export interface CallOptions {
  /** Aborting it ends the call's command or withdraws its prompt. The call then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** A W3C `traceparent`. The daemon's span for the call becomes its child. */
  traceparent?: string;
}

/** What every result has. */
export interface CallInfo {
  /** The call's id in the audit log, which `diff` and `undo` take. */
  callId: string;
  /** A note on the call, or why it is not ok. Give it to the model. */
  message: string;
  /** The names of the protections that this host cannot give. */
  gaps: string[];
}

/** The output of a call that was ok. */
export type Output<T> = T & CallInfo;

/** How a call that a model wrote turned out. `output` is the tool's JSON, with names in snake_case. */
export type CallResult = CallInfo &
  (
    | { ok: true; status: "ok"; output: Record<string, unknown> }
    | { ok: false; status: Exclude<Status, "ok">; errorCode: ErrorCode }
  );

export type OutputKind = Exclude<keyof ToolResult, keyof CallInfo | "status" | "errorCode" | "json">;
export type OutputOf<K extends OutputKind> = Output<NonNullable<ToolResult[K]>>;

/** The output of a typed call. Throws unless the call was ok. */
export function outputOf<K extends OutputKind>(kind: K, sent: ToolResult | undefined): OutputOf<K> {
  const result = present(sent);
  if (result.status !== "ok") throw new CallError(result);
  return { ...present(result[kind]), ...infoOf(result) };
}

export function resultOf(result: ToolResult): CallResult {
  const { status, errorCode, json } = result;
  if (status !== "ok") return { ok: false, status, errorCode, ...infoOf(result) };
  return { ok: true, status, output: JSON.parse(present(json)) as Record<string, unknown>, ...infoOf(result) };
}

function infoOf({ callId, message, gaps }: ToolResult): CallInfo {
  return { callId, message, gaps };
}

/** The whole of a result, as text for a model. */
export function formatResult(result: CallResult): string {
  if (!result.ok) return `${result.status} (${result.errorCode}): ${result.message}`;
  const { output, message, gaps } = result;
  const told = { ...output, message: message || null, gaps: gaps.length > 0 ? gaps : null };
  return JSON.stringify(told, (_, value: unknown) => value ?? undefined);
}
