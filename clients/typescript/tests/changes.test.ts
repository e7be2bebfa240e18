import assert from "node:assert/strict";
import { existsSync } from "node:fs";

import { ReplayError } from "palier";

import { faults, test } from "./harness.js";

test("a call or a whole session is shown and undone, even once it has closed", async (world) => {
  world.write("a.txt", "old\n");
  const session = await world.open();
  const edit = await session.editFile({ path: "a.txt", oldString: "old", newString: "new" });
  await session.bash({ command: "touch b c" });
  assert.deepEqual(
    (await session.changes.list()).map((set) => set.tool),
    ["bash", "edit_file"],
  );
  assert.match((await session.changes.diff(edit)).diff, /-old\n\+new/);
  assert.match(Buffer.from(await session.changes.patch()).toString(), /^diff --git a\/a.txt/);
  await session.close();

  assert.equal((await session.changes.undo(edit.callId, { dryRun: true })).done, false);
  assert.equal(world.read("a.txt"), "new\n");
  await session.changes.undo(undefined, { paths: ["b"] });
  assert.deepEqual([existsSync("b"), existsSync("c")], [false, true]);
  await session.changes.undo();
  assert.deepEqual([world.read("a.txt"), existsSync("c")], ["old\n", false]);
});

test("the diff of what changed nothing is empty, and is never another session's", async (world) => {
  await (await world.open()).writeFile({ path: "other", content: "text" });
  const session = await world.open();
  for (const id of [undefined, await session.bash({ command: "true" })]) {
    const { changes, diff } = await session.changes.diff(id);
    assert.deepEqual([changes, diff, (await session.changes.patch(id)).length], [[], "", 0]);
  }
  await faults(session.changes.diff("mistyped"), "not_found");
  await faults(session.changes.undo(""), "invalid_request");
  await faults(session.changes.undo(undefined, { paths: [] }), "invalid_request");
  assert.equal(world.read("other"), "text");
});

test("an undo that meets a later change throws and changes nothing, unless it is forced", async (world) => {
  const session = await world.open();
  await session.writeFile({ path: "a.txt", content: "the agent's" });
  world.write("a.txt", "the person's");
  await assert.rejects(
    session.changes.undo(),
    (error) => error instanceof ReplayError && error.replay.conflicts[0] === "a.txt",
  );
  assert.equal(world.read("a.txt"), "the person's");
  await session.changes.undo(undefined, { force: true });
  assert.equal(existsSync("a.txt"), false);
});

test("a preview is applied or dropped", async (world) => {
  const session = await world.open({ agent: "deployer" });
  const preview = async (command: string) =>
    (await session.bash({ command, preview: true })).previewId ?? assert.fail();
  const [kept, dropped] = [await preview("touch kept"), await preview("touch dropped")];
  assert.equal(existsSync("kept"), false);
  await session.changes.apply(kept);
  await session.changes.drop(dropped);
  await faults(session.changes.diff({ callId: dropped, previewId: dropped }), "not_found");
  assert.deepEqual([existsSync("kept"), existsSync("dropped")], [true, false]);
});
