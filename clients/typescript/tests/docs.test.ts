// Runs the examples of docs/typescript.md, which tests/run has written out and compiled.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";

import { Session } from "palier";

import { PROJECT, test } from "./harness.js";

const lines = readdirSync(join(PROJECT, "examples")).flatMap((name) => /^\d+(?=\.js$)/.exec(name) ?? []);
assert.ok(lines.length > 0);

for (const line of lines) {
  test(`the example at docs/typescript.md:${line} runs`, async (world) => {
    world.write("notes.txt", "Fix teh total.\n");
    world.write("config.ini", "password = example\n");
    const example = join(PROJECT, "examples", line);
    const provider = world.read(`${example}.js`).includes('"ai"')
      ? ["--import", join(PROJECT, "tests/provider.js")]
      : [];
    const options = { input: "y\n", encoding: "utf8", timeout: 120_000 } as const;
    let printed = execFileSync(process.execPath, [...provider, `${example}.js`], options);
    const expected = JSON.parse(world.read(`${example}.json`)) as string[];
    assert.ok(expected.length > 0, "say what it prints, in the comment before it");
    for (const text of expected) {
      assert.ok(printed.includes(text), `it did not print ${text} in:\n${printed}`);
      printed = printed.slice(printed.indexOf(text) + text.length);
    }
    assert.deepEqual(await Session.list(), []);
  });
}
