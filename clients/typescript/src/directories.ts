// Where Palier keeps its sockets and its state. The rules are those of the `palier` command.
import { readdirSync, statSync } from "node:fs";
import { userInfo } from "node:os";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";

export const AGENT_SOCKET = "agent@palier.sock";
export const OPERATOR_SOCKET = "operator@palier.sock";

export interface Directories {
  home: string;
  config: string;
  state: string;
  runtime: string;
}

export function directories(): Directories {
  const home = variable("HOME") ?? userInfo().homedir;
  const config = join(variable("XDG_CONFIG_HOME") ?? join(home, ".config"), "palier");
  const state = join(variable("XDG_STATE_HOME") ?? join(home, ".local/state"), "palier");
  return { home, config, state, runtime: runtimeDirectory(variable("XDG_RUNTIME_DIR"), "/run") ?? join(state, "run") };
}

/** Where the sockets are, given `XDG_RUNTIME_DIR` and the system's `/run`. */
export function runtimeDirectory(named: string | undefined, run: string): string | undefined {
  const isOwn = (path: string) => attempt(() => statSync(path).uid === process.geteuid?.()) ?? false;
  const usual = join(run, "user", String(process.geteuid?.()));
  // A login sets the variable to the usual place, and must still find a system service. Any other value is a choice.
  if (named === undefined || named === usual) {
    const services = attempt(() => readdirSync(join(run, "palier")))?.map((name) => join(run, "palier", name));
    const service = services?.find((path) => isOwn(path) && isOwn(join(path, AGENT_SOCKET)));
    if (service) return service;
  }
  if (named) return join(named, "palier");
  return isOwn(usual) ? join(usual, "palier") : undefined;
}

/** An environment in which a daemon arrives at these directories. */
export function daemonEnvironment({ home, config, state, runtime }: Directories): NodeJS.ProcessEnv {
  return {
    ...process.env,
    HOME: home,
    XDG_CONFIG_HOME: dirname(config),
    XDG_STATE_HOME: dirname(state),
    XDG_RUNTIME_DIR: basename(runtime) === "palier" ? dirname(runtime) : undefined,
    // If this process is a service, its manager must not take the daemon's reports for its own.
    NOTIFY_SOCKET: undefined,
    WATCHDOG_USEC: undefined,
  };
}

/** As XDG asks, a relative path counts as unset. */
function variable(name: string): string | undefined {
  const path = process.env[name] ?? "";
  return isAbsolute(path) ? resolve(path) : undefined;
}

function attempt<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch {
    return undefined;
  }
}
