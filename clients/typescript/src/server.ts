// A remote daemon's address, the credentials for it, and what is wrong with them.
import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";

import { messageOf, RequestError } from "./errors.js";

/** A remote daemon. Each setting that is left out comes from its variable. */
export interface Server {
  /** `host:port`. Default: `PALIER_SERVER`. */
  address?: string;
  /** The PEM file of the authority that signed the daemon's certificate. Default: `PALIER_CA`. */
  ca?: string;
  /** The PEM file of this client's certificate. Default: `PALIER_CERTIFICATE`. */
  certificate?: string;
  /** The PEM file of its key. Default: `PALIER_KEY`. */
  key?: string;
}

export type Remote = Required<Server>;
type PemFile = Exclude<keyof Server, "address">;

const VARIABLES = { address: "PALIER_SERVER", ca: "PALIER_CA", certificate: "PALIER_CERTIFICATE", key: "PALIER_KEY" };
const NAMES = ["address", "ca", "certificate", "key"] as const;
const ADDRESS = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i;

const setting = (name: keyof Server) => `\`${name}\` (${VARIABLES[name]})`;
const invalid = (message: string, cause?: unknown) => new RequestError("invalid_request", message, { cause });

/** The remote daemon that the option and the variables name. Undefined means the local one. */
export function resolveServer(server: Server | string | undefined): Remote | undefined {
  const given = typeof server === "string" ? { address: server } : server;
  // A misspelled `certificate` must not mean that of the variable, which may be an operator's.
  const unknown = Object.keys(given ?? {}).find((name) => !Object.hasOwn(VARIABLES, name));
  if (unknown) throw invalid(`\`server\` has no setting \`${unknown}\``);
  const get = (name: keyof Server) => given?.[name] ?? process.env[VARIABLES[name]] ?? "";
  const missing = NAMES.filter((name) => !get(name));
  if (!given && missing.length === NAMES.length) return undefined;
  if (missing.length > 0) {
    throw invalid(`a remote daemon needs four settings, and these are missing: ${missing.map(setting).join(", ")}`);
  }
  const address = get("address");
  const port = Number(ADDRESS.exec(address)?.[3]);
  if (!(port > 0 && port < 1 << 16)) throw invalid(`${setting("address")} must be host:port, not "${address}"`);
  return { address, ca: resolve(get("ca")), certificate: resolve(get("certificate")), key: resolve(get("key")) };
}

export function hostOf({ address }: Remote): string {
  return address.slice(0, address.lastIndexOf(":")).replace(/^\[|\]$/g, "");
}

/** The files' contents, checked so that an error can name the file. */
export function readCredentials(remote: Remote): Record<PemFile, Buffer> {
  function read<T>(name: PemFile, parse: (pem: string) => T, problem: string): [Buffer, T] {
    const file = `${remote[name]}, given as ${setting(name)}`;
    let pem: Buffer | undefined;
    try {
      pem = readFileSync(remote[name]);
      return [pem, parse(pem.toString())];
    } catch (cause) {
      throw invalid(pem ? `${file}, ${problem}` : `cannot read ${file}: ${messageOf(cause)}`, cause);
    }
  }
  const [ca] = read("ca", (pem) => new X509Certificate(pem), "holds no PEM certificate");
  const [certificate, own] = read("certificate", (pem) => new X509Certificate(pem), "holds no PEM certificate");
  const [key, secret] = read("key", (pem) => createPrivateKey(pem), "holds no PEM key, or an encrypted one");
  if (!own.checkPrivateKey(secret)) {
    throw invalid(`${remote.key}, given as ${setting("key")}, does not hold the key of ${remote.certificate}`);
  }
  return { ca, certificate, key };
}

/** Why no connection can be made, from gRPC's account of the last attempt. */
export function diagnose(remote: Remote, details: string): string {
  const said = /Last error: (?:Error: )?(.*?)(?: \(\d{4}-[^)]*\))?\.? Resolution note/s.exec(details)?.[1] ?? details;
  const alert = / alert ([a-z ]+)/.exec(said)?.[1]?.trim();
  const refused = `it refused the certificate ${remote.certificate}`;
  if (alert === "certificate expired") return `${refused}, which has expired or is not valid yet`;
  if (alert === "unknown ca" || alert === "decrypt error")
    return `${refused}, which is from no authority that it trusts`;
  if (alert)
    return /certificate|access denied/.test(alert) ? `${refused} (${alert})` : `the TLS handshake failed (${alert})`;
  return /certificate|altnames/.test(said) ? `its certificate does not pass against ${remote.ca}: ${said}` : said;
}
