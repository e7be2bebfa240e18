// It runs with both versions of the AI SDK.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";

import { generateText, stepCountIs, streamText } from "ai";
import { tools } from "palier/ai";

import { eventually, PNG, SLEEP, test } from "./harness.js";
import { scripted } from "./model.js";

const { version } = createRequire(import.meta.url)("ai/package.json") as { version: string };
const run = { prompt: "Go.", stopWhen: stepCountIs(5) };

/** The results that the model had been given by its last turn. */
function told(model: ReturnType<typeof scripted>) {
  const { prompt } = [...model.doGenerateCalls, ...model.doStreamCalls].at(-1) ?? assert.fail();
  const parts = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
  return parts.flatMap((part) => (part.type === "tool-result" ? [part.output] : []));
}

test(`ai ${version}: a model gets the daemon's tools, and a reply's calls run in order`, async (world) => {
  world.write("a.txt", "old");
  const session = await world.open();
  const model = scripted([
    ["bash", { command: "sleep 0.3; cat a.txt" }],
    ["edit_file", { path: "a.txt", old_string: "old", new_string: "new" }],
    ["read_file", { path: "a.txt" }],
  ]);
  assert.equal((await generateText({ model, tools: tools(session), ...run })).text, "Done.");
  const offered = model.doGenerateCalls[0]?.tools?.filter((tool) => tool.type === "function");
  assert.deepEqual(
    offered?.map((tool) => [tool.name, tool.description, tool.inputSchema]),
    session.tools.map((tool): unknown[] => [tool.name, tool.description, JSON.parse(tool.inputSchema)]),
  );
  const texts = told(model).map((output) => (output.type === "text" ? output.value : assert.fail(output.type)));
  assert.match(texts.join("\n"), /"stdout":"old".*"exit_code":0.*\n.*"replacements":1.*\n.*"content":"new"/);
});

test(`ai ${version}: an image reaches the model as an image, with no warning`, async (world) => {
  world.write("shot.png", PNG);
  const warnings: unknown[] = [];
  globalThis.AI_SDK_LOG_WARNINGS = (logged) => warnings.push(...logged.warnings);
  const model = scripted([["read_file", { path: "shot.png" }]]);
  await streamText({ model, tools: tools(await world.open()), ...run }).consumeStream();
  const [output] = told(model);
  assert.ok(output?.type === "content");
  const [caption, image] = JSON.parse(JSON.stringify(output.value)) as [{ text: string }, unknown];
  const data = PNG.toString("base64");
  const expected = version.startsWith("6.")
    ? { type: "image-data", data }
    : { type: "file", data: { type: "data", data } };
  assert.deepEqual(image, { ...expected, mediaType: "image/png" });
  assert.ok(caption.text.includes('"width":2') && !caption.text.includes(data));
  assert.deepEqual(warnings, []);
});

test(`ai ${version}: refusals and mistakes go to the model as errors, and the run goes on`, async (world) => {
  const session = await world.open({
    agent: "deployer",
    onApproval: () => ({ verdict: "decline", reason: "Not now." }),
  });
  const model = scripted(
    [["bash", { command: "touch made" }]],
    [
      ["read_file", { paht: "a" }],
      ["read_file", []],
    ],
  );
  assert.equal((await generateText({ model, tools: tools(session), ...run })).text, "Done.");
  const errors = told(model).map((output) => (output.type === "error-text" ? output.value : assert.fail(output.type)));
  assert.match(
    errors.join("\n"),
    /^declined.*Not now\..*\nerror \(invalid_argument\).*paht.*\nerror \(invalid_argument\)/,
  );
  assert.equal(existsSync("made"), false);
});

for (const how of ["the run is aborted", "the session closes"]) {
  test(`ai ${version}: when ${how}, the command and the run end`, async (world) => {
    const session = await world.open();
    const controller = new AbortController();
    const model = scripted([
      ["bash", { command: SLEEP }],
      ["bash", { command: "touch made" }],
    ]);
    const abortSignal = how === "the run is aborted" ? controller.signal : session.signal;
    const running = generateText({ model, tools: tools(session), abortSignal, ...run }).catch(
      (error: unknown) => error,
    );
    await eventually(() => world.isSleeping());
    if (abortSignal === session.signal) await session.close();
    else controller.abort();
    assert.equal(await running, abortSignal.reason);
    await eventually(() => !world.isSleeping());
    assert.equal(existsSync("made"), false);
  });
}
