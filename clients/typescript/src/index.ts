export type { Callback, Callbacks } from "./approver.js";
export type { Changes, DiffOptions, DiffTarget, ReplayOptions } from "./changes.js";
export type { DaemonOptions } from "./daemon.js";
export { CallError, type Fault, PalierError, ReplayError, RequestError } from "./errors.js";
export { escape, formatPrompt } from "./format.js";
export { type LogOptions, readLog } from "./log.js";
export type { AttachOptions, OpenOptions } from "./opening.js";
export { answerPrompt, listPrompts } from "./prompts.js";
export type {
  ApprovalReply,
  ApprovalRequest,
  Decline,
  PromptRequest,
  QuestionReply,
  QuestionRequest,
} from "./prompts.js";
export { type CallInfo, type CallOptions, type CallResult, formatResult, type Input, type Output } from "./results.js";
export type { Server } from "./server.js";
export { Session } from "./session.js";
export type { Chunk, CommandEvent, Content, JobEvent } from "./streams.js";

export type { Ambiguity, ErrorCode, FileInfo, Job, Reports, Status } from "./generated/palier/v1/agent.js";
export type { ToolDefinition, UnapprovedCall } from "./generated/palier/v1/agent.js";
export type * from "./generated/palier/v1/changes.js";
export type { AuditEvent, Port } from "./generated/palier/v1/operator.js";
export type { Enforcement, Gap, Level, Session as SessionInfo, Tier } from "./generated/palier/v1/session.js";
export type * from "./generated/palier/v1/tools.js";
