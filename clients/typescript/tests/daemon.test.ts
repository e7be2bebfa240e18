import assert from "node:assert/strict";
import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, symlinkSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";

import { Session } from "palier";

import { eventually, faults, PROJECT, test } from "./harness.js";

test("clients that start at once share one daemon, which the command line finds too", async (world) => {
  const sessions = await Promise.all([1, 2, 3].map(() => world.open({ agent: "security-auditor" })));
  await eventually(() => world.daemons().length === 1);
  const listed = JSON.parse(world.cli("sessions", "--json")) as { id: string }[];
  assert.deepEqual(listed.map(({ id }) => id).sort(), sessions.map(({ id }) => id).sort());
});

test("a program exits once its session is closed, and leaves the daemon running", async (world) => {
  await world.run(`const session = await palier.Session.open({ toml: SHELL, onApproval: () => false });
    for await (const event of session.stream({ command: "yes" })) break;
    await session.changes.diff();
    await session.close();`);
  assert.equal(world.daemons().length, 1);
});

test("the sockets' path can be longer than an address, and a proxy is not used", async (world) => {
  process.env.XDG_RUNTIME_DIR = join(world.root, "long %20#?".repeat(20));
  process.env.grpc_proxy = process.env.http_proxy = "not a proxy";
  mkdirSync(process.env.XDG_RUNTIME_DIR);
  assert.deepEqual(await Session.list(), []);
});

test("a daemon that cannot be started says why", async (world) => {
  await faults(Session.list({ executable: "./missing" }), "unavailable", /ENOENT.*`executable`/);
  world.write("broken", "#!/bin/sh\necho first; echo it is broken >&2; exit 1\n");
  chmodSync("broken", 0o755);
  await faults(Session.list({ executable: "./broken" }), "unavailable", /did not start: it is broken \(from /);
});

test("sockets that another user could replace are refused", async (world) => {
  assert.deepEqual(await Session.list(), []);
  for (const mode of [0o770, 0o707]) {
    chmodSync(world.runtime, mode);
    await faults(Session.list(), "unavailable", /another user can write/);
  }
  chmodSync(world.runtime, 0o700);
  assert.deepEqual(await Session.list(), []);
});

test("a link in a socket's place is not followed", async (world) => {
  let connections = 0;
  const server = createServer((peer) => void (connections++, peer.destroy())).unref();
  await once(server.listen("elsewhere"), "listening");
  mkdirSync(world.runtime);
  symlinkSync(join(world.workspace, "elsewhere"), join(world.runtime, "agent@palier.sock"));
  await faults(world.open(), "unavailable", /not a socket/);
  await once(server.close(), "close");
  assert.equal(connections, 0);
});

const foreign = join(PROJECT, "foreign");
test(
  "another user's socket is refused",
  async (world) => {
    process.env.XDG_RUNTIME_DIR = foreign;
    await faults(world.open(), "unavailable", /belongs to another user \(uid 0\)/);
    assert.deepEqual(world.daemons(), []);
  },
  !existsSync(foreign) && "only root can set one up",
);

test("a system service is found first, unless XDG_RUNTIME_DIR names another place", async (world) => {
  const { runtimeDirectory: find } = (await import(new URL("directories.js", import.meta.resolve("palier")).href)) as {
    runtimeDirectory: (named: string | undefined, run: string) => string | undefined;
  };
  const run = join(world.root, "system");
  const usual = join(run, "user", String(process.geteuid?.()));
  assert.equal(find(undefined, run), undefined);
  mkdirSync(usual, { recursive: true });
  assert.equal(find(undefined, run), `${usual}/palier`);
  world.write(`${run}/palier/ann/agent@palier.sock`, "");
  const found = [undefined, usual, "/chosen"].map((named) => find(named, run));
  assert.deepEqual(found, [`${run}/palier/ann`, `${run}/palier/ann`, "/chosen/palier"]);
});
