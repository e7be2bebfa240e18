// A daemon over mutual TLS, whose connections break.
import assert from "node:assert/strict";
import { chmodSync, existsSync } from "node:fs";
import { createServer } from "node:http2";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { answerPrompt, type ApprovalRequest, type AuditEvent, listPrompts, type OpenOptions } from "palier";
import { readLog, type Server, Session } from "palier";

import { all, eventually, faults, SLEEP, test, type World } from "./harness.js";
import { EXPIRY, listen, LOOPBACK, RemoteDaemon } from "./remote-daemon.js";

/** It leaves a line for each time that it runs, and ends when the test lets it. */
const GATED = "echo ran >> runs; echo before; until [ -e go ]; do sleep 0.02; done; echo after; touch ended";
const UNKNOWN_FATE = /broke during the call.*may or may not have run: `palier log` tells/s;

type Open = (options?: Partial<OpenOptions>) => Promise<Session>;

function remote(name: string, body: (far: RemoteDaemon, open: Open, world: World) => Promise<void>, starts = true) {
  test(name, async (world) => {
    const far = await RemoteDaemon.create(world);
    const sessions: Session[] = [];
    const open: Open = async (options) => {
      const session = await world.open({
        agent: "shell",
        workspace: far.workspace,
        server: far.server(),
        ...options,
      } as OpenOptions);
      sessions.push(session);
      return session;
    };
    try {
      if (starts) await far.start();
      await body(far, open, world);
      assert.ok(!existsSync(world.runtime), "a local daemon was started");
    } finally {
      await Promise.allSettled(sessions.map((session) => session.close()));
      await far.close();
    }
  });
}

remote("a session from the variables has labels and an empty workspace", async (far, open, world) => {
  const { address: PALIER_SERVER, ca: PALIER_CA, certificate: PALIER_CERTIFICATE, key: PALIER_KEY } = far.server();
  Object.assign(process.env, { PALIER_SERVER, PALIER_CA, PALIER_CERTIFICATE, PALIER_KEY, TZ: "Client/Zone" });
  const session = await world.open({ agent: "shell", emptyWorkspace: true, labels: { user: "ada" } });
  await open();
  assert.deepEqual([session.info.client, session.info.labels], ["agent", { user: "ada" }]);
  assert.equal((await session.bash({ command: "ls -A; echo $TZ" })).stdout, "\n");
  assert.ok(!world.warnings.some((warning) => warning.includes("environment")));
  const data = Buffer.alloc(17 << 20, "palier");
  await session.upload("big", data);
  assert.ok(data.equals(await buffer(session.download("big"))));
  await faults(session.writeFile({ path: "big", content: data.toString() }), "limit_exceeded", /16 MiB/);
  const server = far.server("operator");
  assert.deepEqual(
    (await Session.list({ server, labels: { user: "ada" } })).map(({ id }) => id),
    [session.id],
  );
  assert.equal((await Session.list({ server })).length, 2);
  await session.close();
  await eventually(() => !existsSync(session.info.workspace));
});

test("an empty workspace, labels and the log work locally", async (world) => {
  const session = await world.open({ emptyWorkspace: true, labels: { a: "b" } });
  assert.notEqual(session.info.workspace, world.workspace);
  const { callId } = await session.bash({ command: "true" });
  assert.equal((await Session.list({ labels: { a: "b" } })).length, 1);
  assert.deepEqual(await Session.list({ labels: { a: "c" } }), []);
  assert.ok((await all(readLog({ callId }))).some(({ subject }) => subject === "true"));
});

remote(
  "a wrong setting is named",
  async (far, open) => {
    const fails = (changes: Server, words: RegExp) =>
      faults(open({ server: { ...far.server(), ...changes } }), "invalid_request", words);
    await fails({ key: undefined }, /missing: `key` \(PALIER_KEY\)$/);
    await fails({ cert: "a" } as Server, /no setting `cert`/);
    await fails({ address: "https://example" }, /host:port/);
    await fails({ ca: "none.pem" }, /cannot read .*none.pem.*PALIER_CA.*no such file/);
    chmodSync(`${far.config}/stranger.key`, 0);
    await fails({ key: `${far.config}/stranger.key` }, /stranger.key.*PALIER_KEY.*permission denied/);
    await fails({ certificate: `${far.config}/config.toml` }, /PALIER_CERTIFICATE\), holds no PEM certificate/);
    await fails({ key: far.server("operator").key }, /does not hold the key of .*agent.crt/);
    await faults(open({ workspace: "." }), "invalid_request", /absolute path/);
    await faults(open({ workspace: undefined }), "invalid_request", /emptyWorkspace/);
    await faults(open({ agent: "./shell.toml" }), "invalid_request", /not a path/);
    await faults(open(), "unavailable", /cannot connect to the daemon at 127/);
    process.env.PALIER_CA = "ca.pem";
    await faults(Session.list(), "invalid_request", /PALIER_SERVER.*PALIER_CERTIFICATE.*PALIER_KEY/);
  },
  false,
);

remote("a certificate that is refused is named", async (far, open) => {
  const fails = (server: Server, words: RegExp) => faults(open({ server }), "unavailable", words);
  await sleep(Math.max(EXPIRY - Date.now(), 0));
  await fails(far.server("stranger"), /refused the certificate .*stranger.crt, which is from no authority/);
  await fails(far.server("expired"), /refused the certificate .*expired.crt, which has expired/);
  await fails(far.server("agent", "strangers"), /its certificate does not pass against .*strangers.crt/);
  const server = far.server();
  await fails({ ...server, address: server.address.replace(LOOPBACK, "localhost") }, /does not match/);
  const session = await open();
  for (const attempt of [
    () => open({ onApproval: () => true }),
    () => answerPrompt("p1", true, { server }),
    () => all(readLog({ server })),
    () => session.changes.undo(),
  ]) {
    await faults(attempt(), "refused", /`operator_ca`, and this client has .*agent.crt/);
  }
  assert.equal((await Session.list({ server: far.server("operator") })).length, 1);
});

remote("a call runs once however its connection breaks", async (far, open, world) => {
  const session = await open();
  const running = session.bash({ command: GATED });
  await eventually(() => existsSync("runs"));
  let late: Promise<unknown>[] = [];
  await far.outage(async () => {
    await sleep(200);
    late = [session.bash({ command: "echo ran >> late" }), session.upload("sent", "sent")];
    await sleep(200);
  });
  await Promise.all(late);
  assert.equal(world.read("late") + world.read("sent"), "ran\nsent");
  // This time it is the result that is lost.
  far.dropsReplies = true;
  world.write("go", "");
  await eventually(() => existsSync("ended"));
  await far.outage();
  assert.deepEqual([(await running).stdout, world.read("runs")], ["before\nafter\n", "ran\n"]);
  assert.ok((await session.listDir()).entries.length > 0 && !session.signal.aborted);
});

remote("streams go on and say what they missed, and an upload is not sent again", async (far, open, world) => {
  const session = await open();
  const { jobId = "" } = await session.bash({ command: GATED, background: true });
  const [stream, following] = [session.stream({ command: GATED }), session.followJob(jobId)];
  for (const events of [stream, following]) {
    await eventually(async () => ((await events.next()).value as { type: string }).type === "stdout");
  }
  await far.outage(() => world.write("go", ""));
  assert.deepEqual(
    (await all(following)).map((event) => ("text" in event ? event.text : event.type)),
    ["after\n", "ended"],
  );
  const [last] = await all(stream);
  assert.ok(last?.type === "result" && last.missedOutput);
  assert.deepEqual([last.result.stdout, world.read("runs")], ["before\nafter\n", "ran\nran\n"]);

  async function* cutting() {
    yield "new";
    await sleep(100);
    await far.outage(() => sleep(100));
  }
  await faults(session.upload("runs", cutting()), "connection_broken", UNKNOWN_FATE);
  assert.equal((await session.readFile({ path: "runs" })).content, "ran\nran\n");
});

remote("aborting, leaving the loop or detaching ends a command", async (far, open, world) => {
  const session = await open({ hold: false });
  const cut = (abort: () => void) => far.outage(() => sleep(50).then(abort));
  const endings: ((abort: () => void) => unknown)[] = [(abort) => abort(), cut, () => session.detach()];
  for (const end of endings) {
    for await (const event of session.stream({ command: SLEEP })) if (event.type === "stdout") break;
    await eventually(() => !world.isSleeping());
    const controller = new AbortController();
    const rejected = assert.rejects(session.bash({ command: SLEEP }, { signal: controller.signal }), /abort|detached/);
    await eventually(() => world.isSleeping());
    await end(() => controller.abort());
    await rejected;
    await eventually(() => !world.isSleeping());
  }
});

remote("a prompt outlasts a break and is asked once", async (far, open, world) => {
  const [server, asked] = [far.server("operator"), [] as ApprovalRequest[]];
  const onApproval = async (request: ApprovalRequest) => {
    if (asked.push(request) > 1) return "defer" as const;
    void far.outage(() => sleep(300));
    return sleep(50, true);
  };
  const session = await open({ agent: "deployer", server, onApproval });
  await session.bash({ command: "echo one >> runs" });
  await far.outage(() => sleep(50));
  const running = session.bash({ command: "echo two >> runs" });
  await eventually(() => asked.length > 1);
  const [waiting] = await listPrompts({ server });
  await answerPrompt(waiting?.id ?? "", true, { server });
  await session.changes.undo((await running).callId);
  assert.deepEqual(
    asked.map(({ bash }) => bash?.command),
    ["echo one >> runs", "echo two >> runs"],
  );
  assert.equal(world.read("runs"), "one\n");
});

remote("a daemon that is killed mid-call gives one clear error", async (far, open, world) => {
  const session = await open();
  const failed = faults(session.bash({ command: GATED }), "connection_broken", UNKNOWN_FATE);
  await eventually(() => existsSync("runs"));
  await far.stop("SIGKILL");
  await far.start();
  await failed;
  await faults(session.listDir(), "session_lost");
  assert.equal(world.read("runs"), "ran\n");
});

remote("a daemon that drains finishes its call and starts no other", async (far, open, world) => {
  const session = await open();
  const running = session.bash({ command: GATED });
  await eventually(() => existsSync("runs"));
  const stopped = far.stop("SIGTERM");
  await faults(
    eventually(async () => !(await session.stat("."))),
    "unavailable",
    /is stopping, so the request did not start/,
  );
  world.write("go", "");
  assert.equal((await running).stdout, "before\nafter\n");
  await stopped;
  await eventually(() => session.signal.aborted);
});

remote("the log is followed across a break with no gap or repeat", async (far, open) => {
  const [session, server, seen] = [await open(), far.server("operator"), [] as AuditEvent[]];
  await session.bash({ command: "echo 1" });
  let last = "";
  for await (const event of readLog({ server, follow: true })) {
    if (seen.push(event) === 1) {
      await far.outage();
      last = (await session.bash({ command: "echo 2" })).callId;
    }
    if (event.callId === last && event.kind === "result") break;
  }
  assert.deepEqual(seen, await all(readLog({ server })));
  const { callId } = await session.bash({ command: "echo 3" });
  const later = await all(readLog({ server, afterId: seen.at(-1)?.id }));
  assert.deepEqual(new Set(later.map((event) => event.callId)), new Set([callId]));
});

remote(
  "a call continues the caller's trace",
  async (far, open) => {
    const exported: Buffer[] = [];
    const collector = createServer((request, response) => {
      request.on("data", (data: Buffer) => exported.push(data));
      request.on("end", () => response.writeHead(200, { "content-type": "application/grpc", "grpc-status": 12 }).end());
    }).unref();
    await far.start({
      OTEL_EXPORTER_OTLP_ENDPOINT: `http://${LOOPBACK}:${await listen(collector)}`,
      OTEL_BSP_SCHEDULE_DELAY: "50",
    });
    const traceOf = (byte: string) => `00-${byte.repeat(16)}-${"12".repeat(8)}-01`;
    const session = await open({ traceparent: () => traceOf("cd") });
    await session.listDir();
    await session.listDir({}, { traceparent: traceOf("ab") });
    await faults(session.listDir({}, { traceparent: "nonsense" }), "invalid_request", /traceparent/);
    await eventually(() => [0xab, 0xcd].every((byte) => Buffer.concat(exported).includes(Buffer.alloc(16, byte))));
    collector.close();
  },
  false,
);
