// A session's tools for Vercel's AI SDK.
import * as ai from "ai";

import { type CallResult, formatResult } from "./results.js";
import type { Session } from "./session.js";

/**
 * The tools of an open session, with the daemon's own descriptions and schemas. A refusal or a bad argument goes to
 * the model as an error, and the run goes on. To end the run with its session, pass `session.signal` as `abortSignal`.
 */
export function tools(session: Session): Record<string, ai.Tool<unknown, CallResult>> {
  const inTurn = turns();
  const entries = session.tools.map(({ name, description, inputSchema, readOnly }) => {
    const made = ai.tool<unknown, CallResult>({
      description,
      inputSchema: ai.jsonSchema(JSON.parse(inputSchema) as ai.JSONSchema7),
      execute: (input, { abortSignal: signal }) => inTurn(readOnly, () => session.call(name, input, { signal })),
      toModelOutput: ({ output }) => toModelOutput(output),
    });
    return [name, made] as const;
  });
  return Object.fromEntries(entries);
}

function toModelOutput(result: CallResult) {
  if (!result.ok) return { type: "error-text", value: formatResult(result) } as const;
  if (!result.output.image) return { type: "text", value: formatResult(result) } as const;
  const { data, ...image } = result.output.image as { data: string; media_type: string };
  const text = formatResult({ ...result, output: { ...result.output, image } });
  return { type: "content" as const, value: [{ type: "text" as const, text }, imagePart(data, image.media_type)] };
}

/** Version 7 of the SDK, which is the one that brought `uploadFile`, has a new form and warns of the old one. */
function imagePart(data: string, mediaType: string) {
  const part = { type: "image-data", data, mediaType } as const;
  return "uploadFile" in ai ? ({ type: "file", data: { type: "data", data }, mediaType } as never) : part;
}

/**
 * The SDK starts all the calls of a reply at once, and an edit and the command that tests it may come in one. So a
 * call that can change something waits for all before it, and one that only reads waits for the changes before it.
 */
function turns() {
  let changes: Promise<unknown> = Promise.resolve();
  let all = changes;
  return <T>(readOnly: boolean, call: () => Promise<T>): Promise<T> => {
    const result = (readOnly ? changes : all).then(call);
    all = Promise.allSettled([all, result]).then(() => undefined);
    if (!readOnly) changes = all;
    return result;
  };
}
