// Connects to the daemon, and starts a local one if none runs.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, fstatSync, ftruncateSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { type Connection, LocalConnection } from "./connection.js";
import { daemonEnvironment, type Directories, directories } from "./directories.js";
import { messageOf, RequestError } from "./errors.js";
import { RemoteConnection } from "./remote.js";
import { resolveServer, type Server } from "./server.js";
import { openSockets } from "./sockets.js";

const IDLE_EXIT_SECONDS = 600;
const MAX_LOG_BYTES = 4 << 20;
const POLL_MS = 4;
/** How long a daemon that is alive may take to listen. */
const PATIENCE_MS = 20_000;
/**
 * How long to go on waiting after each daemon that exits. One may have lost the lock to another that is about to
 * listen, or to one that is about to exit, in which case the next attempt wins.
 */
const GRACE_MS = [100, 300, 600, 1200];

export interface DaemonOptions {
  /** The program to start if no daemon runs. Default: the `palier` on `PATH`. */
  executable?: string;
  /** A remote daemon, or its address. Default: the one that `PALIER_SERVER` names, or else the local daemon. */
  server?: Server | string;
}

export async function connect({ executable = "palier", server }: DaemonOptions): Promise<Connection> {
  const remote = resolveServer(server);
  if (remote) return new RemoteConnection(remote);
  const dirs = directories();
  return new LocalConnection((await openSockets(dirs.runtime)) ?? (await start(dirs, executable)));
}

/** Does some work on a connection of its own. */
export async function withConnection<T>(options: DaemonOptions, work: (daemon: Connection) => Promise<T>): Promise<T> {
  const daemon = await connect(options);
  try {
    return await work(daemon);
  } finally {
    daemon.close();
  }
}

async function start(dirs: Directories, executable: string): Promise<number> {
  const log = join(dirs.state, "daemon.log");
  for (const grace of GRACE_MS) {
    const daemon = await spawnDaemon(dirs, executable, log);
    let deadline = performance.now() + PATIENCE_MS;
    daemon.once("exit", () => (deadline = performance.now() + grace));
    while (performance.now() < deadline) {
      await sleep(POLL_MS);
      const sockets = await openSockets(dirs.runtime);
      if (sockets !== undefined) return sockets;
    }
    if (daemon.exitCode === null && daemon.signalCode === null) break;
  }
  const lastLine = /.+$/.exec(readFileSync(log, "utf8").trim())?.[0] ?? "it said nothing";
  throw new RequestError("unavailable", `the daemon did not start: ${lastLine} (from ${log})`);
}

/** The daemon outlives this process, so it holds none of its pipes, nor its directory. */
async function spawnDaemon(dirs: Directories, executable: string, log: string): Promise<ChildProcess> {
  let output: number | undefined;
  try {
    mkdirSync(dirs.state, { recursive: true, mode: 0o700 });
    output = openSync(log, "a", 0o600);
    if (fstatSync(output).size > MAX_LOG_BYTES) ftruncateSync(output);
    const program = executable.includes("/") ? resolve(executable) : executable;
    const daemon = spawn(program, ["serve", "--idle-exit", String(IDLE_EXIT_SECONDS)], {
      cwd: "/",
      env: daemonEnvironment(dirs),
      stdio: ["ignore", output, output],
    });
    daemon.unref();
    await once(daemon, "spawn");
    return daemon;
  } catch (cause) {
    const advice = "put `palier` on PATH, pass its path as `executable`, or run `palier serve`";
    const message = `no daemon is running, and none can be started (${messageOf(cause)}): ${advice}`;
    throw new RequestError("unavailable", message, { cause });
  } finally {
    if (output !== undefined) closeSync(output);
  }
}
