// A scratch home, workspace and daemon for each test. The package itself starts the daemon.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { test as nodeTest } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { type AttachOptions, type ErrorCode, type Fault, type OpenOptions, Session } from "palier";

/** A profile whose commands run without a prompt. */
export const SHELL = 'safety = "destructive"\nauto_approve = true\n[tools.bash]\npermission = "always"\n';
/** A command that says when it runs, and that `isSleeping` finds. */
export const SLEEP = "echo started; exec -a $PWD/sleeper sleep 600";
/** A picture of two pixels by one. */
export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAIAAAABCAIAAAB7QOjdAAAADUlEQVR4nGP4zwAE/wEHAAH/4iOeWQAAAABJRU5ErkJggg==",
  "base64",
);
/** The scratch project, in which the package is installed. */
export const PROJECT = fileURLToPath(new URL("..", import.meta.url));

const OUTER = { ...process.env };

export class World {
  readonly root = fs.mkdtempSync(join(OUTER.HOME ?? assert.fail("no HOME"), "world-"));
  readonly home = join(this.root, "home");
  readonly workspace = join(this.home, "project");
  readonly runtime = join(this.root, "run/palier");
  readonly warnings: string[] = [];
  readonly #sessions: Session[] = [];

  constructor() {
    assert.notEqual(process.geteuid?.(), 0, "run the tests through `make test`, which becomes an ordinary user");
    const bin = join(this.root, "bin");
    for (const path of [this.workspace, dirname(this.runtime), bin]) fs.mkdirSync(path, { recursive: true });
    // It notes the id of each daemon that this world starts.
    const noting = `#!/bin/sh\n[ "$1" != serve ] || echo $$ >> ${this.root}/daemons\nPATH=${OUTER.PATH ?? ""} exec palier "$@"\n`;
    fs.writeFileSync(join(bin, "palier"), noting, { mode: 0o755 });
    for (const name of Object.keys(process.env)) Reflect.deleteProperty(process.env, name);
    const [HOME, XDG_RUNTIME_DIR, PATH] = [this.home, dirname(this.runtime), `${bin}:${OUTER.PATH ?? ""}`];
    Object.assign(process.env, { HOME, XDG_RUNTIME_DIR, PATH, LANG: "C.UTF-8" });
    process.chdir(this.workspace);
  }

  async open(options: Partial<OpenOptions> = {}): Promise<Session> {
    const profile = options.agent ? {} : { toml: SHELL };
    const onWarning = (message: string) => this.warnings.push(message);
    return this.#keep(await Session.open({ ...profile, onWarning, ...options } as OpenOptions));
  }

  async attach(id: string, options: AttachOptions = {}): Promise<Session> {
    return this.#keep(await Session.attach(id, { onWarning: () => undefined, ...options }));
  }

  #keep(session: Session): Session {
    this.#sessions.push(session);
    return session;
  }

  write(path: string, content: string | Uint8Array): void {
    fs.mkdirSync(dirname(path), { recursive: true });
    fs.writeFileSync(path, content);
  }

  read(path: string): string {
    return fs.readFileSync(path, "utf8");
  }

  cli(...args: string[]): string {
    return execFileSync("palier", args, { encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] });
  }

  /** Starts another program, which has the package as `palier`. */
  start(code: string) {
    const head = `import * as palier from "${import.meta.resolve("palier")}"; const SHELL = ${JSON.stringify(SHELL)};`;
    const args = ["--no-warnings", "--input-type=module", "--eval", head + code];
    return spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"], timeout: 300_000 });
  }

  /** Runs such a program, which must exit by itself, and returns what it printed. */
  async run(code: string): Promise<string> {
    const child = this.start(code);
    const [printed, ended] = await Promise.all([text(child.stdout), once(child, "exit")]);
    assert.deepEqual(ended, [0, null]);
    return printed.trim();
  }

  /** Whether SLEEP is. */
  isSleeping(): boolean {
    return fs.readdirSync("/proc").some((pid) => peek(`/proc/${pid}/cmdline`).startsWith(`${this.workspace}/sleeper`));
  }

  daemons(): number[] {
    const ids = peek(join(this.root, "daemons")).split("\n").filter(Boolean).map(Number);
    return ids.filter((pid) => peek(`/proc/${pid}/cmdline`).includes("serve\0--idle-exit"));
  }

  async stopDaemon(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    for (const pid of this.daemons()) process.kill(pid, signal);
    await eventually(() => this.daemons().length === 0);
  }

  async end(): Promise<void> {
    await Promise.allSettled(this.#sessions.map((session) => session.close()));
    await this.stopDaemon();
  }
}

function peek(path: string): string {
  try {
    return fs.readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

export function test(name: string, body: (world: World) => Promise<void>, skip: string | false = false): void {
  nodeTest(name, { timeout: 300_000, skip }, async (context) => {
    const world = new World();
    context.after(() => world.end());
    await body(world);
  });
}

export async function eventually(holds: () => unknown): Promise<void> {
  const deadline = performance.now() + 30_000;
  while (!(await holds())) {
    assert.ok(performance.now() < deadline, `it never came to hold: ${String(holds)}`);
    await sleep(10);
  }
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

export const failsWith = (call: Promise<unknown>, errorCode: ErrorCode, message = /./) =>
  assert.rejects(call, { name: "CallError", errorCode, message });

export const faults = (request: Promise<unknown>, fault: Fault, message = /./) =>
  assert.rejects(request, { name: "RequestError", fault, message });
