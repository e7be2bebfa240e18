// Approvals and questions: what they hold, and how a reply becomes the daemon's answer.
import { type DaemonOptions, withConnection } from "./daemon.js";
import { present, RequestError } from "./errors.js";
import type { AnswerPromptRequest, Approval, Choice, Prompt } from "./generated/palier/v1/operator.js";
import type { Session as SessionInfo } from "./generated/palier/v1/session.js";
import type { BashArgs, Question } from "./generated/palier/v1/tools.js";

const MAX_REASON_BYTES = 16 << 10;
const DEFAULT_APPROVER = "a TypeScript program";

/** What every prompt has. A prompt is plain JSON, and holds an agent's text unchanged: show it with `formatPrompt`. */
export interface PromptInfo {
  /** The id to answer. */
  id: string;
  /** The call that waits. */
  callId: string;
  /** Who asks. */
  session: SessionInfo;
  /** When it expires, in milliseconds since 1970. */
  expiresAtMs: number;
}

/** A call that needs a yes. */
export interface ApprovalRequest
  extends PromptInfo, Omit<Approval, "bash" | "effects">, Partial<Pick<Approval, "effects">> {
  type: "approval";
  /** The command, with its input and any access that it asks for. `stdinBytes` is in base64. */
  bash?: Omit<BashArgs, "stdinBytes"> & { stdinBytes?: string };
}

/** Questions for a person. The first option of each is its default. */
export interface QuestionRequest extends PromptInfo {
  type: "questions";
  questions: Question[];
}

export type PromptRequest = ApprovalRequest | QuestionRequest;

interface Signed {
  /** Who answers, for the audit log. */
  approver?: string;
}

/** A no. The model reads the reason. */
export type Decline = false | ({ verdict: "decline"; reason?: string } & Signed);

/** `true` is a yes for this call. So are "session" and "always", where the request does not offer them. */
export type ApprovalReply = true | ({ verdict: "once" | "session" | "always" } & Signed) | Decline;

/** For each question an option's label or free text, or with `multiSelect` a list of them. */
export type QuestionReply = ({ answers: readonly (string | readonly string[])[] } & Signed) | Decline;

/** The prompts that wait for an answer, oldest first: those of one session, or of all. */
export function listPrompts({ sessionId, ...options }: DaemonOptions & { sessionId?: string } = {}) {
  return withConnection(options, async (daemon) => {
    let requests: (PromptRequest | undefined)[] = [];
    const onBreak = () => (requests = []);
    for await (const { prompt, attached } of daemon.receive("watchPrompts", { sessionId }, { onBreak })) {
      if (attached) break;
      if (prompt) requests.push(requestOf(prompt));
    }
    return requests.filter((request) => request !== undefined);
  });
}

/** Answers a prompt by its id, from any process. If it no longer waits, the fault is "not_found". */
export async function answerPrompt(id: string, reply: ApprovalReply | QuestionReply, options: DaemonOptions = {}) {
  const request = (await listPrompts(options)).find((request) => request.id === id);
  if (!request) throw new RequestError("not_found", "that prompt has been answered, has been withdrawn or has expired");
  await withConnection(options, (daemon) => daemon.call("answerPrompt", answerOf(request, reply)));
}

/** Undefined for a kind of prompt that this version does not know, and so must not answer. */
export function requestOf({ approval, questions, session, ...rest }: Prompt): PromptRequest | undefined {
  const info = { ...rest, session: present(session) };
  if (questions) return { type: "questions", ...info, ...questions };
  if (!approval) return undefined;
  const { bash, effects, ...fields } = approval;
  const asked = { ...fields, ...(effects && { effects }) };
  if (!bash) return { type: "approval", ...info, ...asked };
  const { stdinBytes, ...command } = bash;
  const input = stdinBytes && { stdinBytes: Buffer.from(stdinBytes).toString("base64") };
  return { type: "approval", ...info, ...asked, bash: { ...command, ...input } };
}

/** Takes nothing on trust from the types: only an exact yes is a yes, since "no" is truthy. */
export function answerOf(request: PromptRequest, reply: unknown, name = DEFAULT_APPROVER): AnswerPromptRequest {
  const given = typeof reply === "boolean" ? { verdict: reply ? "once" : "decline" } : reply;
  const { verdict, reason = "", answers, approver = name } = (given ?? {}) as Record<string, unknown>;
  if (typeof approver !== "string" || typeof reason !== "string") throw invalid("`approver` and `reason` must be text");
  const answer = { promptId: request.id, approver, reason: "", choices: [] };
  if (verdict === "decline") return { ...answer, verdict, reason: clip(reason) };
  if (request.type === "questions") {
    if (verdict !== undefined || !Array.isArray(answers) || answers.length !== request.questions.length) {
      throw invalid("reply to questions with `answers`, one for each, or decline them");
    }
    return { ...answer, verdict: "once", choices: request.questions.map((one, at) => choiceOf(one, answers[at])) };
  }
  if (verdict !== "once" && verdict !== "session" && verdict !== "always") {
    throw invalid("reply to an approval with true, false or a `verdict`");
  }
  const isOffered = { once: true, session: request.sessionScopes.length > 0, always: request.offersAlways }[verdict];
  return { ...answer, verdict: isOffered ? verdict : "once" };
}

/** The daemon checks that it fits its question. */
function choiceOf(question: Question, answer: unknown): Choice {
  const given: unknown[] = Array.isArray(answer) ? answer : [answer];
  if (!given.every((item) => typeof item === "string")) throw invalid("an answer is a label, text or a list of them");
  const labels = question.options.map((option) => option.label);
  const free = given.filter((item) => !labels.includes(item));
  const options = labels.flatMap((label, position) => (given.includes(label) ? [position] : []));
  return { options, other: free.length > 0 ? free.join(", ") : undefined };
}

/** A no must not be lost because its reason is too long for the daemon. */
function clip(reason: string): string {
  return reason.slice(0, new TextEncoder().encodeInto(reason, new Uint8Array(MAX_REASON_BYTES)).read);
}

function invalid(message: string): RequestError {
  return new RequestError("invalid_request", message);
}
