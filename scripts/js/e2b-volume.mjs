// Uses a volume of `abx serve` through E2B's unmodified SDK, in a sandbox that pauses at its deadline and resumes on use.
import assert from "node:assert/strict";
import { Sandbox, Volume } from "e2b";

// Without any one of these, the SDK would call E2B's cloud.
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"]) assert.ok(process.env[name], `${name} is not set`);

const volume = await Volume.create("notes");
await volume.writeFile("/today", "hello");
const resting = await Sandbox.create({ volumeMounts: { "/notes": volume }, lifecycle: { onTimeout: "pause", autoResume: true } });
await resting.setTimeout(1);
while ((await resting.getInfo()).state !== "paused") await new Promise((resolve) => setTimeout(resolve, 20));
await resting.commands.run("tr a-z A-Z < /notes/today > /notes/loud");
assert.equal(await volume.readFile("/loud"), "HELLO");
await resting.kill();
assert.equal(await Volume.destroy(volume.volumeId), true);
