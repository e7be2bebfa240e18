// A daemon that listens on the loopback, its certificates, and a relay that can cut its connections.
import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { type AddressInfo, connect, createServer, type Server as Listener, type Socket } from "node:net";
import { join } from "node:path";

import type { Server } from "palier";

import { eventually, SHELL, type World } from "./harness.js";

export const LOOPBACK = "127.0.0.1";
const CERTIFICATES = fs.mkdtempSync(join(process.env.HOME ?? assert.fail("no HOME"), "certificates-"));

/** Writes NAME.crt and NAME.key. With 0 days it has expired a second later. */
function issue(name: string, authority?: string, days = 1): void {
  const openssl = (words: string, input?: Buffer) =>
    execFileSync("openssl", words.split(" "), { cwd: CERTIFICATES, input, stdio: "pipe" });
  const request = `req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key -subj /CN=${name}`;
  if (!authority) return void openssl(`${request} -x509 -out ${name}.crt`);
  const signer = `-CA ${authority}.crt -CAkey ${authority}.key -days ${days} -copy_extensions copy`;
  openssl(`x509 -req ${signer} -out ${name}.crt`, openssl(`${request} -addext subjectAltName=IP:${LOOPBACK}`));
}

for (const authority of ["servers", "agents", "operators", "strangers"]) issue(authority);
issue("expired", "agents", 0);
/** From when on `expired` is. */
export const EXPIRY = Date.now() + 1000;
issue("agent", "agents");
issue("daemon", "servers");
issue("operator", "operators");
issue("stranger", "strangers");

export async function listen(listener: Listener): Promise<number> {
  await once(listener.listen(0, LOOPBACK), "listening");
  return (listener.address() as AddressInfo).port;
}

/** It has a home of its own, and clients reach it through the relay. */
export class RemoteDaemon {
  readonly home: string;
  readonly config: string;
  readonly workspace: string;
  /** Whether the relay loses what the daemon sends. */
  dropsReplies = false;
  #process: ChildProcess | undefined;
  #port = 0;
  #relayPort = 0;
  #isDown = false;
  readonly #sockets = new Set<Socket>();
  readonly #relay = createServer({ noDelay: true }, (near) => {
    if (this.#isDown) return void near.destroy();
    const far = connect({ port: this.#port, host: LOOPBACK, noDelay: true });
    near.pipe(far);
    far.on("data", (data) => this.dropsReplies || near.write(data));
    near.on("error", () => undefined).on("close", () => far.destroy());
    far.on("error", () => undefined).on("close", () => near.end());
    this.#sockets.add(near).add(far);
  });

  private constructor(world: World) {
    this.home = join(world.root, "far");
    this.config = join(this.home, ".config/palier");
    // The test's own directory, so that the world's helpers see what commands do.
    this.workspace = world.workspace;
    fs.cpSync(CERTIFICATES, this.config, { recursive: true });
    world.write(join(this.config, "agents/shell.toml"), SHELL);
  }

  static async create(world: World): Promise<RemoteDaemon> {
    const daemon = new RemoteDaemon(world);
    daemon.#relayPort = await listen(daemon.#relay);
    const free = createServer();
    daemon.#port = await listen(free);
    free.close();
    const config = `
      [listen]
      address = "${LOOPBACK}:${daemon.#port}"
      certificate = "${daemon.config}/daemon.crt"
      key = "${daemon.config}/daemon.key"
      client_ca = "${daemon.config}/agents.crt"
      operator_ca = "${daemon.config}/operators.crt"
      workspaces = ["${daemon.workspace}"]`;
    world.write(join(daemon.config, "config.toml"), config);
    return daemon;
  }

  server(name = "agent", ca = "servers"): Required<Server> {
    const [address, file] = [`${LOOPBACK}:${this.#relayPort}`, (base: string) => join(this.config, base)];
    return { address, ca: file(`${ca}.crt`), certificate: file(`${name}.crt`), key: file(`${name}.key`) };
  }

  async start(variables: Record<string, string> = {}): Promise<void> {
    const env = { PATH: process.env.PATH, HOME: this.home, XDG_RUNTIME_DIR: this.home, ...variables };
    const daemon = (this.#process = spawn("palier", ["serve"], { env, stdio: "ignore" }));
    await eventually(async () => {
      assert.equal(daemon.exitCode, null, "the daemon did not start");
      const probe = connect(this.#port, LOOPBACK);
      return once(probe, "connect").then(
        () => probe.destroy(),
        () => false,
      );
    });
  }

  async stop(signal: NodeJS.Signals): Promise<void> {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  /** Cuts every connection, and takes no new one until `meanwhile` is done. */
  async outage(meanwhile: () => unknown = () => undefined): Promise<void> {
    this.#isDown = true;
    for (const socket of this.#sockets) socket.destroy();
    this.#sockets.clear();
    try {
      await meanwhile();
    } finally {
      this.#isDown = this.dropsReplies = false;
    }
  }

  async close(): Promise<void> {
    await this.stop("SIGTERM");
    await this.outage(() => this.#relay.close());
  }
}
