// The AI SDK's own mock model, with a script.
import { simulateReadableStream } from "ai";
import * as mocks from "ai/test";

type Mock = typeof mocks.MockLanguageModelV3;
// Each version of the SDK gets its own kind of model, so that nothing is converted on the way to it.
const MockModel = (mocks as { MockLanguageModelV4?: Mock }).MockLanguageModelV4 ?? mocks.MockLanguageModelV3;

const usage = {
  inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 1, text: 1, reasoning: 0 },
};

/** A model that makes each reply's calls, and then says "Done." */
export function scripted(...replies: [name: string, input: unknown][][]) {
  let calls = 0;
  const next = () => {
    const made = (replies.shift() ?? []).map(([toolName, input]) => {
      return { type: "tool-call", toolCallId: `call-${calls++}`, toolName, input: JSON.stringify(input) } as const;
    });
    return { made, finishReason: { unified: made.length > 0 ? "tool-calls" : "stop", raw: undefined } as const };
  };
  return new MockModel({
    doGenerate: () => {
      const { made, finishReason } = next();
      const content = made.length > 0 ? made : [{ type: "text", text: "Done." } as const];
      return Promise.resolve({ content, finishReason, usage, warnings: [] });
    },
    doStream: () => {
      const { made, finishReason } = next();
      const chunks = [...made, { type: "finish", finishReason, usage } as const];
      return Promise.resolve({ stream: simulateReadableStream({ chunks }) });
    },
  });
}
