// Gives one session's prompts to its callbacks.
import { once } from "node:events";

import { isFault, messageOf, RequestError, warn } from "./errors.js";
import type { Link } from "./link.js";
import { answerOf, requestOf } from "./prompts.js";
import type { ApprovalReply, ApprovalRequest, PromptRequest, QuestionReply, QuestionRequest } from "./prompts.js";

const decline = (reason: string) => ({ verdict: "decline", reason }) as const;
// The error goes to the program's warnings. The model is not shown it, since it could hold anything.
const FAILED = decline("the program that asks the user failed, so this is not the user's own answer");
const NO_APPROVALS = decline("this program has no way to ask the user for approval");
const NO_QUESTIONS = decline(
  "this program has no way to ask the user. Take the most cautious option, and record that choice",
);

/**
 * Replies to a prompt. With "defer" it waits for `answerPrompt` or `palier approve`. If the callback throws, or returns
 * anything else, the prompt is declined. `signal` aborts once the prompt is answered, is withdrawn or has expired.
 */
export type Callback<Request, Reply> = (
  request: Request,
  options: { signal: AbortSignal },
) => Reply | "defer" | Promise<Reply | "defer">;

export interface Callbacks {
  /** Decides on this session's calls that need a yes. */
  onApproval?: Callback<ApprovalRequest, ApprovalReply>;
  /** Answers this session's questions. */
  onQuestion?: Callback<QuestionRequest, QuestionReply>;
  /** Who answers through these callbacks, for the audit log. A reply can name someone else. */
  approver?: string;
  /** Hears of the session's gaps and warnings, and of callbacks that failed. Default: `process.emitWarning`. */
  onWarning?: (message: string) => void;
}

/**
 * Resolves once calls will wait for the callbacks, which then run one at a time, so that dialogs do not overlap.
 * @internal
 */
export function attachCallbacks(link: Link, callbacks: Callbacks): Promise<void> {
  const pending = new Map<string, AbortController>();
  let queue = Promise.resolve();

  function settle(id: string): void {
    pending.get(id)?.abort();
    pending.delete(id);
  }

  async function watch(onAttached: () => void): Promise<never> {
    // A stream that is resumed lists what still waits. The rest was settled while it was broken.
    let unlisted = new Set<string>();
    const onBreak = () => (unlisted = new Set(pending.keys()));
    try {
      for await (const { attached, prompt, settled } of link.receive("watchPrompts", {}, { onBreak })) {
        const request = prompt && requestOf(prompt);
        if (request?.session.id === link.sessionId) {
          if (unlisted.delete(request.id)) continue;
          const gone = new AbortController();
          pending.set(request.id, gone);
          queue = queue.then(() => serve(link, callbacks, request, gone.signal));
        } else if (settled) {
          settle(settled.promptId);
        } else if (attached) {
          unlisted.forEach(settle);
          onAttached();
        }
      }
      throw new RequestError("daemon_failed", "the daemon detached the callbacks");
    } finally {
      // However the stream ends, no approver is attached afterwards, and so nothing is approved.
      for (const gone of pending.values()) gone.abort();
    }
  }
  return new Promise((resolve, reject) => void watch(resolve).catch(reject));
}

async function serve(link: Link, callbacks: Callbacks, request: PromptRequest, signal: AbortSignal): Promise<void> {
  const { onApproval = () => NO_APPROVALS, onQuestion = () => NO_QUESTIONS, approver, onWarning = warn } = callbacks;
  const send = async (reply: unknown) => {
    if (reply === "defer" || signal.aborted) return;
    try {
      await link.daemon.call("answerPrompt", answerOf(request, reply, approver), { signal });
    } catch (error) {
      // Someone else has answered, or the session is going.
      if (error !== signal.reason && !isFault(error, "not_found", "unavailable")) throw error;
    }
  };
  if (signal.aborted) return;
  try {
    const gone = once(signal, "abort");
    const reply = request.type === "approval" ? onApproval(request, { signal }) : onQuestion(request, { signal });
    // A callback that ignores its signal must not hold up the prompts after it.
    await send(await Promise.race([reply, gone]));
  } catch (error) {
    if (signal.aborted as boolean) return;
    queueMicrotask(() => onWarning(`a callback failed, so its prompt is declined: ${messageOf(error)}`));
    await send(FAILED).catch(() => undefined);
  }
}
