import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream, createWriteStream, existsSync, readdirSync, readFileSync } from "node:fs";
import { PassThrough } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";

import { listPrompts } from "palier";

import { all, eventually, failsWith, SHELL, SLEEP, test } from "./harness.js";

test("a command's output comes while it runs, as exact bytes and as whole characters", async (world) => {
  const session = await world.open({ agent: "deployer", onApproval: () => true });
  const command = String.raw`printf 'a\303'; until [ -e go ]; do sleep 0.02; done; printf '\251'; printf '\342' >&2; exit 2`;
  const [steps, bytes, texts] = [[] as unknown[], [] as number[], { stdout: "", stderr: "" }];
  for await (const event of session.stream({ command })) {
    if (event.type === "stdout" || event.type === "stderr") {
      world.write("go", "");
      texts[event.type] += event.text;
      if (event.type === "stdout") bytes.push(...event.data);
    } else if (event.type !== "progress") {
      steps.push(event.type === "result" ? event.result.exitCode : event.type);
    }
  }
  assert.deepEqual(
    [steps, bytes, texts],
    [["waiting", "started", 2], [0x61, 0xc3, 0xa9], { stdout: "aé", stderr: "\ufffd" }],
  );
});

test("a chunk's text has no secret", async (world) => {
  world.write(".env", "TOKEN=hunter2hunter2\n");
  const session = await world.open({ toml: `${SHELL}[palier]\nenv_from = { ".env" = ["TOKEN"] }\n` });
  const chunks = (await all(session.stream({ command: "echo is $TOKEN" }))).filter((event) => "data" in event);
  assert.equal(Buffer.concat(chunks.map((chunk) => chunk.data)).toString(), "is hunter2hunter2\n");
  assert.match(chunks.map((chunk) => chunk.text).join(""), /^is (?!.*hunter2).+\n$/);
});

test("leaving the loop or aborting ends the command, and a refusal throws", async (world) => {
  const session = await world.open();
  for (const how of ["leave", "abort"]) {
    const controller = new AbortController();
    const loop = async () => {
      for await (const event of session.stream({ command: SLEEP }, controller)) {
        if (event.type !== "stdout") continue;
        await eventually(() => world.isSleeping());
        if (how === "leave") break;
        controller.abort();
      }
    };
    await (how === "leave" ? loop() : assert.rejects(loop(), { name: "AbortError" }));
    await eventually(() => !world.isSleeping());
  }
  const reader = await world.open({ agent: "security-auditor" });
  await failsWith(all(reader.stream({ command: "true" })), "tool_not_allowed");
});

test("any bytes go up and come down, from every kind of source", async (world) => {
  const session = await world.open();
  const bytes = randomBytes(2_500_000);
  world.write("../source", bytes);
  async function* oneBufferRefilled() {
    const reused = Buffer.alloc(50_000);
    for (let at = 0; at < bytes.length; at += reused.length) {
      bytes.copy(reused, 0, at);
      yield await Promise.resolve(reused);
    }
  }
  for (const [name, content] of [
    bytes,
    createReadStream("../source"),
    new Blob([bytes]).stream(),
    oneBufferRefilled(),
  ].entries()) {
    const { bytesWritten, created } = await session.upload(`new/${name}`, content);
    assert.deepEqual([bytesWritten, created], [bytes.length, true]);
    assert.ok(readFileSync(`new/${name}`).equals(bytes));
  }
  await pipeline(session.download("new/0"), createWriteStream("../copy"));
  assert.ok(readFileSync("../copy").equals(bytes));
  const { path, kind, size, modifiedAtMs } = await session.stat("new/0");
  assert.deepEqual([path, kind, size], ["new/0", "file", bytes.length]);
  assert.ok(Math.abs(modifiedAtMs - Date.now()) < 600_000);

  for (const content of ["é", ""]) {
    await session.upload("text", content);
    assert.equal(await text(session.download("text")), content);
  }
});

test("transfers are refused as the file tools are", async (world) => {
  world.write(".env", "KEY=secret");
  const session = await world.open({ agent: "security-auditor" });
  await failsWith(buffer(session.download("missing")), "not_found");
  await failsWith(buffer(session.download(".env")), "secret");
  await failsWith(session.stat("missing"), "not_found");
  // The refusal does not wait for a source that never ends.
  const stalled = new PassThrough();
  await failsWith(session.upload("made", stalled), "tool_not_allowed");
  assert.deepEqual([existsSync("made"), stalled.destroyed], [false, true]);
});

test("an upload that does not reach its end changes nothing", async (world) => {
  world.write("a.txt", "old");
  const session = await world.open();
  const controller = new AbortController();
  async function* halfThen(stop: () => Promise<unknown>) {
    yield randomBytes(10 << 20);
    await stop();
  }
  await assert.rejects(
    session.upload(
      "a.txt",
      halfThen(() => Promise.reject(new Error("broken"))),
    ),
    /broken/,
  );
  const abort = () => new Promise(() => controller.abort());
  await assert.rejects(session.upload("a.txt", halfThen(abort), controller), { name: "AbortError" });
  await assert.rejects(session.upload("a.txt", createReadStream("missing")), { code: "ENOENT" });
  await session.close();
  assert.deepEqual([world.read("a.txt"), readdirSync(".")], ["old", ["a.txt"]]);
});

test("destroying or aborting a download withdraws its prompt", async (world) => {
  world.write("a.txt", "text");
  const toml = 'safety = "neutral"\n[tools.read_file]\npermission = "ask"\n';
  const session = await world.open({ toml, onApproval: () => "defer" });
  for (const how of ["destroy", "abort"]) {
    const controller = new AbortController();
    const stream = session.download("a.txt", controller);
    const reading = assert.rejects(buffer(stream), {
      code: how === "abort" ? "ABORT_ERR" : "ERR_STREAM_PREMATURE_CLOSE",
    });
    await eventually(async () => (await listPrompts()).length === 1);
    if (how === "abort") controller.abort();
    else stream.destroy();
    await reading;
    await eventually(async () => (await listPrompts()).length === 0);
  }
});
