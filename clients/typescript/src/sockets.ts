// Checks who is behind the sockets. A client sends its whole environment, so it must know who listens.
import { once } from "node:events";
import { closeSync, constants, fstatSync, lstatSync, openSync } from "node:fs";
import { connect } from "node:net";

import { AGENT_SOCKET, OPERATOR_SOCKET } from "./directories.js";
import { messageOf, RequestError } from "./errors.js";

/** A socket's path through a descriptor of its directory. It is short, and leads to the place that was checked. */
export function socketPath(directory: number, name: string): string {
  return `/proc/self/fd/${directory}/${name}`;
}

/** Returns a descriptor of the sockets' directory, or undefined if no daemon listens there. */
export async function openSockets(runtime: string): Promise<number | undefined> {
  let directory: number | undefined;
  try {
    directory = openSync(runtime, constants.O_RDONLY | constants.O_DIRECTORY);
    for (const name of [AGENT_SOCKET, OPERATOR_SOCKET]) {
      checkOwner(directory, name);
      const probe = connect(socketPath(directory, name));
      await once(probe, "connect");
      probe.destroy();
    }
    return directory;
  } catch (cause) {
    if (directory !== undefined) closeSync(directory);
    const { code } = cause as NodeJS.ErrnoException;
    if (code === "ENOENT" || code === "ECONNREFUSED") return undefined;
    throw new RequestError("unavailable", `cannot connect to the daemon in ${runtime}: ${messageOf(cause)}`, { cause });
  }
}

// Node cannot ask a socket for its peer's uid. But a socket's file belongs to whoever bound it, unless root has given
// it away, as systemd does. And gRPC connects again by name, so nobody else may be able to replace the file.
function checkOwner(directory: number, name: string): void {
  const [own, file, parent] = [process.geteuid?.(), lstatSync(socketPath(directory, name)), fstatSync(directory)];
  if (!file.isSocket()) throw new Error(`${name} is not a socket`);
  if (file.uid !== own) throw new Error(`${name} belongs to another user (uid ${file.uid})`);
  if ((parent.uid !== own && parent.uid !== 0) || parent.mode & 0o022) {
    throw new Error("another user can write to the directory");
  }
}
