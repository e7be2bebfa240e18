// Usage: node examples.js MANUAL DIRECTORY. Writes each `ts` block of the manual as LINE.ts, and the `prints:` lines of
// the comment before it as LINE.json, for docs.test.ts.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { argv } from "node:process";

const [manual, directory] = argv.slice(2);
const text = readFileSync(manual, "utf8");
mkdirSync(directory);
for (const { 1: code, index } of text.matchAll(/^```(?:ts|typescript)\n(.*?)^```$/gms)) {
  const before = text.slice(0, index);
  const comment = before.endsWith("-->\n") ? before.slice(before.lastIndexOf("<!--")) : "";
  const prints = Array.from(comment.matchAll(/^prints: (.+)$/gm), (match) => match[1]);
  const name = `${directory}/${before.split("\n").length}`;
  writeFileSync(`${name}.ts`, code);
  writeFileSync(`${name}.json`, JSON.stringify(prints));
}
