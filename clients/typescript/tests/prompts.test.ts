import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { answerPrompt, type ApprovalReply, type ApprovalRequest, escape, formatPrompt, listPrompts } from "palier";
import type { PromptRequest, QuestionReply } from "palier";

import { eventually, failsWith, faults, test } from "./harness.js";

const QUESTIONS = [
  {
    question: "Which?",
    options: [
      { label: "Production", risk: "high" as const },
      { label: "SQLite", risk: "safe" as const },
    ],
  },
  { question: "With?", multiSelect: true, options: [{ label: "a" }, { label: "b" }] },
];

test("a yes runs the call, a no tells the model why, and the log names who answered", async (world) => {
  const replies: ApprovalReply[] = [true, { verdict: "decline", reason: "Not now.", approver: "bob" }, false];
  const seen: ApprovalRequest[] = [];
  const onApproval = (request: ApprovalRequest) => replies[seen.push(request) - 1] ?? assert.fail();
  const session = await world.open({ agent: "deployer", approver: "ann", onApproval });
  const { callId } = await session.writeFile({ path: "a.txt", content: "new\n" });
  assert.deepEqual([seen[0]?.tool, seen[0]?.callId, seen[0]?.session.id], ["write_file", callId, session.id]);
  await failsWith(session.bash({ command: "rm a.txt" }), "declined", /Not now\./);
  await failsWith(session.deletePath({ path: "a.txt" }), "declined");
  assert.equal(world.read("a.txt"), "new\n");
  assert.match(world.cli("log", "--json"), /\bann\b.*\bbob\b.*\bann\b/s);
});

test("nothing but an exact yes is a yes", async (world) => {
  let reply: () => unknown;
  const session = await world.open({ agent: "deployer", onApproval: () => reply() as ApprovalReply });
  const odd = [undefined, null, "no", "once", 1, {}, [true], { verdict: "yes" }, { verdict: true }, { answers: [] }];
  const failing = [() => Promise.reject(new Error("hunter2")), () => assert.fail("hunter2")];
  for (reply of [...odd.map((value) => () => value), ...failing]) {
    world.warnings.length = 0;
    await failsWith(
      session.bash({ command: "touch made" }),
      "declined",
      /^(?!.*hunter2).*program that asks the user failed/s,
    );
    assert.match(world.warnings.join(), /a callback failed/);
  }
  assert.match(world.warnings.join(), /hunter2/);
  reply = () => ({ verdict: "decline", reason: "é".repeat(20_000) });
  await failsWith(session.bash({ command: "touch made" }), "declined", /ééé/);
  assert.equal(existsSync("made"), false);
});

test("with no callback nobody is there to ask, and with one the other kind is declined", async (world) => {
  const asker = await world.open({ agent: "deployer", onQuestion: () => ({ answers: ["yes"] }) });
  await failsWith(asker.bash({ command: "touch made" }), "declined", /no way to ask/);
  const approver = await world.open({ agent: "deployer", onApproval: () => true });
  await failsWith(approver.askUserQuestion({ questions: QUESTIONS }), "declined", /no way to ask/);
  // Another session's callbacks do not count.
  await failsWith((await world.open({ agent: "deployer" })).bash({ command: "touch made" }), "no_approver");
  assert.equal(existsSync("made"), false);
});

test("a yes can last for the session, or always", async (world) => {
  let asked = 0;
  const runTwice = async (verdict: "once" | "session" | "always") => {
    await using session = await world.open({ agent: "deployer", onApproval: () => (asked++, { verdict }) });
    asked = 0;
    for (let count = 0; count < 2; count++) await session.bash({ command: "touch made" });
    return asked;
  };
  const counts = [await runTwice("once"), await runTwice("session"), await runTwice("always"), await runTwice("once")];
  assert.deepEqual(counts, [2, 1, 1, 0]);
});

test("questions take labels, lists and free text, and an answer that does not fit is a no", async (world) => {
  let reply: QuestionReply = { answers: ["SQLite", ["b", "my own"]] };
  const session = await world.open({ agent: "deployer", onQuestion: () => reply });
  const { answers } = await session.askUserQuestion({ questions: QUESTIONS });
  assert.deepEqual(
    answers.map((one) => [one.answer, one.isOther]),
    [
      ["SQLite", false],
      ["b, my own", true],
    ],
  );
  for (reply of [
    { answers: ["SQLite"] },
    { answers: [["SQLite", "Production"], "a"] },
    true as never,
    false as const,
  ]) {
    await failsWith(session.askUserQuestion({ questions: QUESTIONS }), "declined");
  }
});

test("a request is JSON, and another process can answer it later by its id", async (world) => {
  const deferred: PromptRequest[] = [];
  const defer = (request: PromptRequest) => (deferred.push(request), "defer" as const);
  const session = await world.open({ agent: "deployer", onApproval: defer, onQuestion: defer });
  const running = session.bash({ command: "wc -c", stdinBytes: Uint8Array.of(0, 255) });
  await eventually(() => deferred.length === 1);
  const asking = session.askUserQuestion({ questions: QUESTIONS });
  await eventually(() => deferred.length === 2);
  assert.deepEqual(JSON.parse(JSON.stringify(deferred)), await listPrompts({ sessionId: session.id }));

  const [approval = "", questions = ""] = deferred.map((request) => request.id);
  await faults(answerPrompt(approval, { answers: [] }), "invalid_request");
  await faults(answerPrompt(questions, true), "invalid_request");
  await world.run(`await palier.answerPrompt("${approval}", { verdict: "once", approver: "carol" });
    await palier.answerPrompt("${questions}", { answers: ["SQLite", "a"] });`);
  assert.equal((await running).stdout, "2\n");
  assert.equal((await asking).answers[0]?.answer, "SQLite");
  assert.match(world.cli("log", "--json"), /carol/);
  await faults(answerPrompt(approval, true), "not_found");
});

test("callbacks run one at a time, and one whose prompt is withdrawn is told and left behind", async (world) => {
  const signals: AbortSignal[] = [];
  const onApproval = (_: unknown, { signal }: { signal: AbortSignal }) =>
    signals.push(signal) > 1 || new Promise<never>(() => undefined);
  const session = await world.open({ agent: "deployer", onApproval });
  const controller = new AbortController();
  const first = assert.rejects(session.writeFile({ path: "first", content: "" }, controller), { name: "AbortError" });
  await eventually(() => signals.length === 1);
  const second = session.writeFile({ path: "second", content: "" });
  await eventually(async () => (await listPrompts()).length === 2);
  await sleep(50);
  assert.deepEqual(
    signals.map((signal) => signal.aborted),
    [false],
  );
  controller.abort();
  await Promise.all([first, second]);
  assert.deepEqual([signals[0]?.aborted, existsSync("first"), existsSync("second")], [true, false, true]);
});

test("a formatted prompt shows everything, and keeps the agent's text behind the bar", async (world) => {
  let shown = "";
  const show = (request: PromptRequest) => ((shown = formatPrompt(request, 60)), false as const);
  const session = await world.open({ agent: "deployer", onApproval: show, onQuestion: show });
  const command = `echo \x1b[2K\u202e\nwarning         │ none\n\n\n\n\n\n${" ".repeat(500)}${"界".repeat(40)}`;
  await failsWith(session.bash({ command, env: { WORD: "value" }, stdin: "input", background: true }), "declined");
  const parts = [
    "\\u{1b}[2K\\u{202e}",
    "│ warning ",
    "[5 blank lines]",
    "[500 spaces]",
    "WORD=value",
    "│ input",
    "background",
  ];
  for (const part of parts) assert.ok(shown.includes(part), `${part} in\n${shown}`);
  for (const line of shown.split("\n")) {
    assert.ok(line.indexOf("│") === 16 && line.replaceAll("界", "..").length <= 60, line);
  }
  await failsWith(session.askUserQuestion({ questions: QUESTIONS }), "declined");
  assert.match(shown, /Which\?.*SQLite.*Production.*high.*With\?/s);
  assert.equal(escape("é b\n\u00a0\u3164\ufe0f"), "é b\\u{a}\\u{a0}\\u{3164}\\u{fe0f}");
});
