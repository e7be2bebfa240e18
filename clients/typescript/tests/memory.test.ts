import assert from "node:assert/strict";

import { test } from "./harness.js";

const MIB = Number(process.env.PALIER_TEST_MIB) || 320;

test(`${MIB} MiB go up and come down in constant memory, even to a reader that stalls`, async (world) => {
  const printed = await world.run(`
    const { createHash, randomBytes } = await import("node:crypto");
    const session = await palier.Session.open({ toml: SHELL });
    const [sent, received, before] = [createHash("sha1"), createHash("sha1"), process.memoryUsage.rss()];
    await session.upload("large", (async function* () {
      for (let count = 0; count < ${MIB}; count++) {
        const piece = randomBytes(1 << 20);
        sent.update(piece);
        yield piece;
      }
    })());
    let stall = new Promise((resolve) => setTimeout(resolve, 2000));
    for await (const piece of session.download("large")) received.update(piece), await stall;
    const { size } = await session.stat("large");
    await session.close();
    const grown = process.resourceUsage().maxRSS / 1024 - before / 2 ** 20;
    console.log(JSON.stringify({ size, isSame: sent.digest("hex") === received.digest("hex"), grown }));`);
  const { size, isSame, grown } = JSON.parse(printed) as { size: number; isSame: boolean; grown: number };
  console.log(`the client grew by ${Math.round(grown)} MiB`);
  assert.deepEqual([size, isSame], [MIB * 2 ** 20, true]);
  // What it does grow by is garbage that has yet to be collected.
  assert.ok(grown < 200);
});
