// Usage: srt.mjs PREFIX CONFIG. Keeps sandbox-runtime's library loaded. Each line of input is JSON: a script, which is
// answered with the command line that confines it, or null once that has run.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [prefix, config] = process.argv.slice(2);
const { SandboxManager } = await import(createRequire(`${prefix}/`).resolve("@anthropic-ai/sandbox-runtime"));

await SandboxManager.initialize(JSON.parse(config));
for await (const line of createInterface({ input: process.stdin })) {
  const script = JSON.parse(line);
  if (script === null) SandboxManager.cleanupAfterCommand();
  console.log(JSON.stringify(script === null ? "" : await SandboxManager.wrapWithSandbox(script)));
}
await SandboxManager.reset();
