import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, symlinkSync } from "node:fs";

import { Session } from "palier";

import { all, eventually, failsWith, faults, SHELL, SLEEP, test } from "./harness.js";

const openIds = async () => (await Session.list()).map((session) => session.id);

test("a session describes itself, and closes at the end of its block", async (world) => {
  let kept: Session;
  {
    await using session = await world.open({ agent: "security-auditor" });
    assert.deepEqual([session.info.level, session.info.workspace], ["safe", world.workspace]);
    assert.deepEqual(
      session.tools.map((tool) => tool.name),
      session.info.tools,
    );
    assert.deepEqual(await openIds(), [session.id]);
    kept = session;
  }
  assert.deepEqual(await openIds(), []);
  await faults(kept.listDir(), "session_closed");
  assert.deepEqual(await kept.close(), { ambiguities: [], unapproved: [] });
});

test("a profile comes by its path too, and the workspace keeps its spelling", async (world) => {
  world.write("../reader.toml", 'safety = "safe"\n');
  world.write("a.txt", "text");
  symlinkSync(world.workspace, `${world.home}/link`);
  const session = await world.open({ agent: `${world.home}/reader.toml`, workspace: `${world.home}/link` });
  assert.equal(session.info.agent, "reader");
  assert.equal((await session.readFile({ path: `${world.home}/link/a.txt` })).content, "text");
});

test("what cannot be opened says why, and leaves nothing behind", async (world) => {
  await faults(world.open({ agent: "nobody" }), "not_found", /nobody/);
  const descriptors = () => readdirSync("/proc/self/fd").length;
  const before = descriptors();
  await faults(world.open({ toml: "safety = " }), "invalid_request");
  await faults(world.open({ workspace: "missing" }), "invalid_request", /workspace/);
  await faults(world.open({ workspace: world.home }), "refused");
  await faults(world.open({ parent: { id: "" } }), "invalid_request", /parent/);
  await faults(world.attach("s-unknown"), "not_found");
  // @ts-expect-error It takes one of the two.
  await faults(Session.open({ agent: "deployer", toml: SHELL }), "invalid_request", /either/);
  assert.deepEqual(await openIds(), []);
  await eventually(() => descriptors() <= before);
});

test("commands get the given environment and paths, and never the daemon's environment", async (world) => {
  process.env.TZ = "Europe/Paris";
  world.write("../shared/a.txt", "shared");
  const command = "echo $TZ; cat ../shared/a.txt";
  assert.equal((await (await world.open()).bash({ command })).stdout, "Europe/Paris\n");
  const other = await world.open({ environment: {}, allowRead: [`${world.home}/shared`] });
  assert.equal((await other.bash({ command })).stdout, "\nshared");
});

test("a held session ends with its process, and takes its jobs along", async (world) => {
  const child = world.start(`const session = await palier.Session.open({ toml: SHELL });
    await session.bash({ command: ${JSON.stringify(SLEEP)}, background: true });`);
  await eventually(() => world.isSleeping());
  child.kill("SIGKILL");
  await once(child, "exit");
  await eventually(async () => (await openIds()).length === 0 && !world.isSleeping());
});

test("a session that nobody holds outlives its process, and its jobs can be followed again", async (world) => {
  const id = await world.run(`const session = await palier.Session.open({ toml: SHELL, hold: false });
    await session.bash({ command: "echo one; until [ -e go ]; do sleep 0.02; done; echo é >&2; exit 3", background: true });
    console.log(session.id);`);
  const session = await world.attach(id);
  const [job = assert.fail()] = await session.jobs();
  assert.deepEqual([job.running, job.command.slice(0, 8)], [true, "echo one"]);

  let offset = 0;
  for await (const event of session.followJob(job.id)) {
    assert.ok(event.type === "stdout" && event.text === "one\n");
    offset = event.offset + event.data.length;
    break;
  }
  const following = all(session.followJob(job.id, { offset }));
  world.write("go", "");
  const rest = (await following).map((event) =>
    event.type === "ended" ? event.job.exitCode : [event.type, event.text],
  );
  assert.deepEqual(rest, [["stderr", "é\n"], 3]);
  await faults(all(session.followJob("unknown")), "not_found");

  await session[Symbol.asyncDispose]();
  await faults(session.jobs(), "session_closed");
  const holder = await world.attach(id, { hold: true });
  assert.throws(() => holder.detach(), { fault: "invalid_request" });
  await holder[Symbol.asyncDispose]();
  assert.deepEqual(await openIds(), []);
});

test("a session that nobody holds expires, and a held one does not", async (world) => {
  const held = await world.open({ idleTimeoutSeconds: 1 });
  const loose = await world.open({ idleTimeoutSeconds: 1, hold: false });
  await eventually(async () => !(await openIds()).includes(loose.id));
  await faults(loose.listDir(), "session_lost");
  assert.deepEqual((await held.listDir()).entries, []);
});

test("closing ends a running command, which does not pass for one that failed", async (world) => {
  const session = await world.open();
  const running = faults(session.bash({ command: SLEEP }), "session_closed");
  await eventually(() => world.isSleeping());
  await session.close();
  await running;
  await eventually(() => !world.isSleeping());
});

for (const how of ["is closed from outside", "loses its daemon"]) {
  test(`a session that ${how} is lost`, async (world) => {
    const session = await world.open();
    const running = faults(session.bash({ command: SLEEP }), "session_lost");
    await eventually(() => world.isSleeping());
    await (how === "loses its daemon" ? world.stopDaemon("SIGKILL") : (await world.attach(session.id)).close());
    await running;
    assert.ok(session.signal.aborted);
    await faults(session.listDir(), "session_lost");
    assert.equal((await (await world.open()).bash({ command: "echo again" })).stdout, "again\n");
  });
}

test("a subagent never asks, and its parent gets its reports", async (world) => {
  const parent = await world.open({ agent: "deployer", onApproval: () => true });
  const child = await world.open({ agent: "deployer", parent });
  await child.reportAmbiguity({ question: "Which?", defaultTaken: "the first", reason: "it is safe" });
  await failsWith(child.bash({ command: "touch made" }), "no_approver");
  const reports = await child.close();
  assert.deepEqual([reports.ambiguities[0]?.defaultTaken, reports.unapproved[0]?.subject], ["the first", "touch made"]);
  assert.deepEqual(await parent.reports(), reports);
});

test("a job's port is listed, and is reachable while it is published", async (world) => {
  world.write("index.html", "hello");
  const session = await world.open();
  await session.bash({ command: "python3 -m http.server --bind 127.0.0.1 0", background: true });
  await eventually(async () => (await session.ports()).some((port) => port.listening));
  const [{ port } = assert.fail()] = await session.ports();
  const hostPort = await session.publishPort(port);
  assert.equal(await (await fetch(`http://127.0.0.1:${hostPort}/`)).text(), "hello");
  assert.equal((await session.ports())[0]?.hostPort, hostPort);
  await session.unpublishPort(port);
  assert.equal((await session.ports())[0]?.hostPort, undefined);
});
