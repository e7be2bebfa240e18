import assert from "node:assert/strict";
import { existsSync } from "node:fs";

import { CallError, formatResult, PalierError } from "palier";

import { eventually, failsWith, faults, PNG, SLEEP, test } from "./harness.js";

test("each file tool takes and gives typed values", async (world) => {
  const session = await world.open({ onApproval: () => true });
  const written = await session.writeFile({ path: "src/a.txt", content: "one\ntwo\n" });
  assert.deepEqual([written.created, written.bytesWritten], [true, 8]);
  assert.ok(written.callId);
  const page = await session.readFile({ path: "src/a.txt", limit: 1 });
  assert.deepEqual([page.content, page.nextOffset], ["one\n", 1]);
  assert.equal((await session.editFile({ path: "src/a.txt", oldString: "two", newString: "2" })).replacements, 1);
  assert.equal((await session.grep({ pattern: "ONE", ignoreCase: true })).matches[0]?.line, 1);
  assert.deepEqual((await session.glob({ pattern: "*.txt" })).paths, ["src/a.txt"]);
  assert.deepEqual((await session.listDir({ path: "src" })).entries, [{ name: "a.txt", kind: "file", size: 6 }]);
  const patch = "*** Begin Patch\n*** Add File: b.txt\n+new\n*** End Patch\n";
  assert.deepEqual((await session.applyPatch({ patch })).changes, [{ path: "b.txt", kind: "created" }]);
  await session.movePath({ from: "b.txt", to: "c.txt" });
  assert.equal(world.read("c.txt"), "new\n");
  assert.equal((await session.deletePath({ path: "src", recursive: true })).deleted, 2);

  world.write("a.png", PNG);
  const { image } = await session.readFile({ path: "a.png" });
  assert.deepEqual([image?.mediaType, image?.width, image?.data], ["image/png", 2, PNG]);
});

test("a command takes a directory, variables and bytes, and may print more than gRPC's usual limit", async (world) => {
  world.write("sub/a", "");
  const session = await world.open({ onApproval: () => true });
  const command = "basename $PWD; echo $WORD >&2; od -An -tx1; exit 3";
  const ran = await session.bash({ command, cwd: "sub", env: { WORD: "é" }, stdinBytes: Uint8Array.of(0, 255) });
  assert.deepEqual([ran.stdout, ran.stderr, ran.exitCode], ["sub\n 00 ff\n", "é\n", 3]);
  const long = await session.bash({ command: "yes | head -c 5000000", maxOutputBytes: 8 << 20 });
  assert.equal(long.stdout.length, 5_000_000);
});

test("a job is typed into, read and stopped", async (world) => {
  const session = await world.open();
  const command = "while read line; do echo got-$line; done";
  const { jobId = assert.fail() } = await session.bash({ command, background: true, tty: true });
  let { stdout } = await session.jobInput({ jobId, text: "this\n" });
  await eventually(async () => (stdout += (await session.jobOutput({ jobId })).stdout).includes("got-this"));
  assert.equal((await session.jobStop({ jobId })).running, false);
});

test("a call that is not ok throws, with its status and its code", async (world) => {
  world.write("dir/a.txt", "a a");
  world.write(".env", "KEY=secret");
  const session = await world.open();
  await failsWith(session.readFile({ path: "missing" }), "not_found", /missing/);
  await failsWith(session.readFile({ path: "dir" }), "is_directory");
  await failsWith(session.readFile({ path: ".env" }), "secret");
  await failsWith(session.editFile({ path: "dir/a.txt", oldString: "a", newString: "b" }), "ambiguous_match");

  const reader = await world.open({ agent: "security-auditor" });
  const error = await reader.writeFile({ path: "made", content: "" }).catch((error: unknown) => error);
  assert.ok(error instanceof CallError && error instanceof PalierError && error.callId);
  assert.deepEqual([error.status, error.errorCode, existsSync("made")], ["denied", "tool_not_allowed", false]);
});

test("arguments that cannot be sent are refused, by the compiler where it can", async (world) => {
  const session = await world.open();
  await faults(session.readFile({ path: "a", limit: -1 }), "invalid_request");
  await faults(session.bash({ command: "true", timeoutSeconds: 0.5 }), "invalid_request");
  await faults(session.writeFile({ path: "a", content: "x".repeat(65 << 20) }), "limit_exceeded");
  // @ts-expect-error The path is required.
  await failsWith(session.readFile({}), "invalid_argument");
  // @ts-expect-error There is no such argument. Dropping it would run the command for real.
  await faults(session.bash({ command: "touch made", Preview: true }), "invalid_request", /Preview/);
  assert.equal(existsSync("made"), false);
});

test("a model's call gives a result, whatever becomes of it", async (world) => {
  world.write("a.txt", "text");
  const session = await world.open({ agent: "security-auditor" });
  for (const args of ['{"path": "a.txt"}', { path: "a.txt" }]) {
    const result = await session.call("read_file", args);
    assert.ok(result.ok);
    assert.equal(result.output.content, "text");
    assert.deepEqual(JSON.parse(formatResult({ ...result, gaps: [] })), {
      content: "text",
      truncated: false,
      encoding: "UTF-8",
    });
  }
  assert.match(formatResult(await session.call("bash", { command: "ls" })), /^denied \(tool_not_allowed\): ./);
  assert.match(formatResult(await session.call("read_file", "{")), /^error \(invalid_argument\): ./);
  assert.match(formatResult(await session.call("teleport")), /\(unknown_tool\): ./);
  assert.match(formatResult(await session.call("grep", "x".repeat(65 << 20))), /^error .*64 MiB/);
});

test("aborting a call ends its command, and the session goes on", async (world) => {
  const session = await world.open();
  const controller = new AbortController();
  const reason = new Error("enough");
  const running = assert.rejects(session.bash({ command: SLEEP }, controller), (error) => error === reason);
  await eventually(() => world.isSleeping());
  controller.abort(reason);
  await running;
  await eventually(() => !world.isSleeping());
  await assert.rejects(session.bash({ command: "touch made" }, controller), (error) => error === reason);
  assert.equal((await session.bash({ command: "ls" })).stdout, "");
});
