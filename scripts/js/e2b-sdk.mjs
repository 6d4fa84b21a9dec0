// Uses `abx serve` through E2B's unmodified SDKs. It reads E2B_API_KEY, E2B_API_URL and E2B_SANDBOX_URL.
import assert from "node:assert/strict";
import http from "node:http";
import { Sandbox as CodeSandbox } from "@e2b/code-interpreter";
import { CommandExitError, NotFoundError, Sandbox, Template } from "e2b";

const metadata = { "k y": "v&1" };
const sandbox = await Sandbox.create({ metadata, envs: { WHO: "E2B" }, timeoutMs: 600_000 });
const run = async (box, line) => (await box.commands.run(line, { timeoutMs: 0 })).stdout;

// Lifecycle.
assert.match(sandbox.sandboxId, /^[a-z0-9]+$/);
assert.deepEqual((await Sandbox.list({ query: { metadata } }).nextItems()).map((info) => info.sandboxId), [sandbox.sandboxId]);
await sandbox.setTimeout(3_600_000);
const info = await (await Sandbox.connect(sandbox.sandboxId)).getInfo();
assert.deepEqual([info.metadata, info.state, info.endAt - info.startedAt >= 3_599_000], [metadata, "running", true]);
assert.ok((await sandbox.getMetrics())[0].memUsed > 0);

// Commands and a terminal.
assert.equal(await run(sandbox, "echo $WHO $(whoami)"), "E2B user\n");
await assert.rejects(sandbox.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);
const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
await sandbox.commands.sendStdin(cat.pid, "fed");
await sandbox.commands.closeStdin(cat.pid);
assert.equal((await cat.wait()).stdout, "fed");
let screen = "";
const pty = await sandbox.pty.create({ cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) });
await sandbox.pty.resize(pty.pid, { cols: 120, rows: 40 });
await sandbox.pty.sendInput(pty.pid, Buffer.from("stty size; exit\n"));
await pty.wait();
assert.match(screen, /40 120/);

// Files, a watch and signed URLs.
await sandbox.files.makeDir("d");
let saw;
const seen = new Promise((resolve) => (saw = resolve));
const watch = await sandbox.files.watchDir("d", (event) => event.type === "write" && saw(event.name));
await sandbox.files.write("d/a.txt", "é✓");
assert.equal(await seen, "a.txt");
await watch.stop();
assert.equal(await (await fetch(await sandbox.downloadUrl("d/a.txt"))).text(), "é✓");
const form = new FormData();
form.append("file", new Blob(["uploaded"]));
assert.equal((await fetch(await sandbox.uploadUrl("d/b.txt"), { method: "POST", body: form })).status, 200);
assert.equal(await sandbox.files.read("d/b.txt"), "uploaded");
assert.equal((await fetch((await sandbox.downloadUrl("d/a.txt")).replace("a.txt", "b.txt"))).status, 401);

// A user's port, by the host name that the SDK gives.
await sandbox.commands.run("python3 -m http.server 8000 -d d", { background: true, timeoutMs: 0 });
await run(sandbox, "until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.02; done");
const status = (port) =>
  new Promise((resolve) => {
    const headers = { Host: sandbox.getHost(port) };
    http.get(`${process.env.E2B_SANDBOX_URL}/b.txt`, { headers }, (response) => resolve(response.resume().statusCode));
  });
assert.deepEqual([await status(8000), await status(8001), await status(49999)], [200, 502, 403]);

// Pause, fork and kill.
assert.deepEqual([await sandbox.pause(), await sandbox.isRunning(), await sandbox.pause()], [true, false, false]);
await sandbox.connect();
const [fork] = await sandbox.fork();
assert.equal(await run(fork, "cat d/b.txt; rm d/b.txt"), "uploaded");
assert.equal(await sandbox.files.exists("d/b.txt"), true);
await Promise.all([fork.kill(), sandbox.kill()]);
assert.equal(await sandbox.isRunning(), false);
await assert.rejects(Sandbox.connect(sandbox.sandboxId), NotFoundError);

// Code and its contexts.
const code = await CodeSandbox.create();
await code.runCode("x = 41");
assert.equal((await code.runCode("x + 1")).text, "42");
const context = await code.createCodeContext();
assert.equal((await code.runCode("x", { context })).error.name, "NameError");
assert.ok((await code.listCodeContexts()).some((listed) => listed.id === context.id));
await code.restartCodeContext(context);
await code.removeCodeContext(context);
await code.kill();

// A template, with one of this directory's files, a start command and a tag.
const recipe = Template({ fileContextPath: import.meta.dirname })
  .fromBaseImage()
  .copy("package.json", "site/")
  .setStartCmd("python3 -m http.server 8000 -d site", "(: </dev/tcp/127.0.0.1/8000)");
const built = await Template.build(recipe, "site:v1");
await Template.assignTags("site:v1", "stable");
const site = await Sandbox.create("site:stable");
assert.match(await run(site, "exec 3<>/dev/tcp/127.0.0.1/8000; printf 'GET /package.json HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"), /devDependencies/);
await site.kill();
await assert.rejects(Template.build(Template().fromTemplate("site:v1").runCmd("exit 3"), "site"), /exit status 3/);
const removal = { method: "DELETE", headers: { "X-API-Key": `${process.env.E2B_API_KEY}` } };
assert.equal((await fetch(`${process.env.E2B_API_URL}/templates/${built.templateId}`, removal)).status, 204);
