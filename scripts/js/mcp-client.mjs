// Drives every tool of `abx mcp start` with the official client.
// Usage: node mcp-client.mjs stdio ABX | http URL
import assert from "node:assert/strict";
import process from "node:process";
import { URL } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [transport, target] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(
  transport === "stdio"
    ? new StdioClientTransport({ command: target, args: ["mcp", "start", "--no-network", "--env", "FLAG=given"], env: process.env })
    : new StreamableHTTPClientTransport(new URL(target), {
        requestInit: { headers: { Authorization: `Bearer ${process.env.ABX_MCP_AUTH_TOKEN}` } },
      }),
);

const uncalled = new Set((await client.listTools()).tools.map((tool) => tool.name));
async function content(name, args, isError = false) {
  uncalled.delete(name);
  const result = await client.callTool({ name, arguments: args }, undefined, { timeout: 300_000 });
  assert.equal(result.isError ?? false, isError, `${name}: ${result.content[0].text}`);
  return result.content;
}
async function call(name, args, isError = false) {
  const [{ text }, ...images] = await content(name, args, isError);
  return { ...JSON.parse(text), images };
}
const text = async (name, args, isError = false) => (await content(name, args, isError))[0].text;

await call("kill_sandbox", {}, true);
const first = await call("create_sandbox", { envs: { WHO: "first" }, timeout: 600 });
await call("create_sandbox", {});
assert.equal((await call("run_command", { command: "echo $WHO", sandbox_id: first.sandbox_id })).stdout, "first\n");
assert.equal((await call("run_command", { command: "pwd; exit 3", cwd: "/tmp" }, true)).exit_code, 3);
assert.match((await call("run_command", { command: "seq 200000 | tee long" })).stdout, /^1\n2\n.*\[\.\.\. \d+ bytes cut \.\.\.\].*200000\n$/s);
assert.match((await call("run_command", { command: "sleep 300", timeout: 0.05 }, true)).error, /^\[E3001\]/);

await call("run_code", { code: "x = 20", timeout: 250 });
assert.equal((await call("run_code", { code: "x + 22" })).result, "42");
assert.match((await call("run_code", { code: "1/0" }, true)).error, /ZeroDivisionError/);
assert.equal((await call("run_code", { code: "echo hi", language: "shell" })).stdout, "hi\n");
const plot = await call("run_code", { code: "import matplotlib.pyplot as p\np.plot([1, 2])\np.show()", timeout: 250 });
assert.equal(plot.images[0].mimeType, "image/png");
assert.ok(plot.images[0].data.startsWith("iVBORw0KGgo"));

assert.equal((await call("write_file", { path: "src/a.txt", content: "one\r\ntwo\r\ntwo\r\n" })).bytes_written, 15);
assert.match((await call("edit_file", { path: "src/a.txt", old_text: "two", new_text: "2" }, true)).error, /2 times/);
await call("edit_file", { path: "src/a.txt", old_text: "one\ntwo", new_text: "1\n$2" });
assert.equal((await call("read_file", { path: "src/a.txt" })).content, "1\r\n$2\r\ntwo\r\n");
assert.match((await call("read_file", { path: "long" })).content, /^1\n.*bytes cut.*200000\n$/s);
assert.match((await call("read_file", { path: "long", offset: 2 })).content, /^2\n3\n/);
assert.match((await call("read_file", { path: "missing" }, true)).error, /^\[E4001\]/);
assert.deepEqual((await call("list_files", { path: "src" })).files, [{ name: "a.txt", path: "src/a.txt", type: "file", size: 12 }]);
assert.equal((await call("search_files", { pattern: "^tw|'; exit", glob: "*.txt" })).matches, "./src/a.txt:3:two\r\n");
await call("search_files", { pattern: "(" }, true);

await text("shell", { command: "cd src; export A=1" });
assert.match(await text("shell", { command: "cd /; A=2; sleep 300", timeout: 0.2 }, true), /timed out/);
assert.match(await text("shell", { command: "exit 4" }, true), /exit status 4/);
assert.equal(await text("shell", { command: "echo $PWD $A $FLAG" }), "/home/user/src 1 given\n");
assert.match(await text("shell", { command: "echo [$A]", sandbox_id: first.sandbox_id }), /^\[\]/);
assert.match(await text("shell", { cmd: "true" }, true), /command is missing/);
await text("apply_patch", { patch: "--- a/src/a.txt\n+++ b/src/a.txt\n@@\n-$2\n+2\n" });
assert.match(await text("view", { path: "src/a.txt", start_line: 2, end_line: 2 }), /^ +2\t2\n\[Lines 2 to 2 of 3/);
await call("write_file", { path: "plot.png", content: plot.images[0].data, encoding: "base64" });
assert.deepEqual((await content("view", { path: "plot.png" }))[1], plot.images[0]);

const { process_id } = await call("start_command", { command: "read name; echo hello $name" });
await call("send_input", { process_id, input: "Go\n" });
const finished = await call("command_output", { process_id, wait: 250 });
assert.deepEqual([finished.output, finished.exit_code, finished.next_offset], ["hello Go\n", 0, 9]);
const server = { process_id: (await call("start_command", { command: "sleep 300" })).process_id };
assert.equal((await call("command_output", server)).running, true);
await call("stop_command", server);
assert.equal((await call("command_output", { ...server, wait: 250 })).exit_code, 137);

await call("kill_sandbox", {});
assert.deepEqual([...uncalled], []);
await client.transport.terminateSession?.();
await client.close();
