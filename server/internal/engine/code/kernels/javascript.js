// Runs JavaScript and TypeScript cells for the code engine, whose kernel.go describes
// the protocol. It needs only Node.js 18, or 22.13 for TypeScript.
"use strict";

const fs = require("node:fs");
const inspector = require("node:inspector");
const modules = require("node:module");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const streams = require("node:stream");
const util = require("node:util");
const vm = require("node:vm");

/** @typedef {{code: string, env: Record<string, string> | null}} Request */
/** @typedef {{value?: unknown, failed?: boolean}} Outcome */

const maxStructuredText = 1 << 20; // characters of an array or object that also comes as JSON
const marker = Buffer.from("\xff" + process.env.ABX_KERNEL_MARKER, "latin1");
const typescript = process.argv[1] === "typescript";
delete process.env.ABX_KERNEL_MARKER;
delete process.env.ABX_KERNEL;

const [stdout, stderr, control] = [1, 2, 3];
const pause = new Int32Array(new SharedArrayBuffer(4));

/** @param {number} fd @param {Uint8Array} data */
function writeAll(fd, data) {
  for (let written = 0; written < data.length; ) {
    try {
      written += fs.writeSync(fd, data, written);
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
      Atomics.wait(pause, 0, 0, 1);
    }
  }
}

// A stream queues in memory what a loop prints, and stays stuck if an interrupt
// lands in the middle of a write. These writes keep no state.
for (const stream of [process.stdout, process.stderr]) {
  /** @param {string | Uint8Array} data @param {unknown[]} rest an encoding and a callback, both optional */
  const write = (data, ...rest) => {
    const encoding = /** @type {BufferEncoding | undefined} */ (rest.find((argument) => typeof argument === "string"));
    writeAll(stream.fd, typeof data === "string" ? Buffer.from(data, encoding) : data);
    const callback = rest.at(-1);
    if (typeof callback === "function") queueMicrotask(() => callback(null));
    return true;
  };
  stream.write = write;
}
// The console's own error handling would add a callback to every write.
Object.assign(console, { _ignoreErrors: false });
// An interrupt would also leave half loaded what the console loads on first use.
new console.Console(new streams.PassThrough()).log({});

/** @param {{type: string} & Record<string, unknown>} event */
function send(event) {
  // The way through a buffer replaces half of a surrogate pair.
  const text = JSON.stringify(event, (_, v) => (typeof v === "string" ? Buffer.from(v).toString() : v));
  if (event.type === "done") writeAll(stderr, marker);
  writeAll(stdout, marker);
  writeAll(control, Buffer.from(text + "\n"));
}

/** @param {unknown} value */
function sendResult(value) {
  const text = util.inspect(value);
  let json;
  if (Array.isArray(value) || (typeof value === "object" && value?.constructor === Object)) {
    try {
      const encoded = JSON.stringify(value);
      if (encoded.length <= maxStructuredText) json = JSON.parse(encoded);
    } catch {
      // It has a cycle or a BigInt, and its text must do.
    }
  }
  send({ type: "result", is_main_result: true, text, json });
}

/** @param {unknown} error */
function sendError(error) {
  if (!(error instanceof Error)) {
    send({ type: "error", name: "Error", value: typeof error === "string" ? error : util.inspect(error), traceback: "" });
    return;
  }
  const lines = String(error.stack).split("\n");
  const kernel = lines.findIndex((line) => /^\s+at .*(node:inspector|<kernel>)/.test(line));
  const traceback = (kernel < 0 ? lines : lines.slice(0, kernel)).join("\n");
  send({ type: "error", name: String(error.name), value: String(error.message), traceback });
}

// The inspector's console mode is what lets a cell await, and declare a name again.
const session = new inspector.Session();
session.connect();

/** @type {unknown} */
let handed;
const bridge = {
  /** @param {unknown} value */
  hand: (value) => void (handed = value),
  /** @param {string} name */
  load: (name) => import(name),
  enter: () => {},
};
Object.defineProperty(globalThis, "__abx", { value: bridge });
const startDirectory = process.cwd();

/** Goes back to where the context began if its directory has been removed. */
function returnToStart() {
  try {
    fs.realpathSync.native(".");
  } catch {
    if (fs.existsSync(startDirectory)) process.chdir(startDirectory);
  }
}

Object.assign(globalThis, { require: modules.createRequire(path.join(process.cwd(), "cell.js")) });
const enter = new vm.Script("__abx.enter()", { filename: "<kernel>" });

/** Turns the inspector's handle into the value. @param {inspector.Runtime.RemoteObject} remote */
function valueOf({ objectId, unserializableValue, value }) {
  const objectGroup = "cell";
  session.post("Runtime.evaluate", { expression: "__abx", objectGroup }, (_, { result }) => {
    session.post("Runtime.callFunctionOn", {
      objectId: result.objectId,
      functionDeclaration: "function (value) { this.hand(value) }",
      arguments: [{ objectId, unserializableValue, value }],
    });
  });
  session.post("Runtime.releaseObjectGroup", { objectGroup });
  return handed;
}

/** Ends the wait for the running cell. @type {(outcome: Outcome) => void} */
let abandon = () => {};
const interrupted = () => ({ failed: true, value: Object.assign(new Error("the cell was interrupted"), { name: "Interrupted", stack: "" }) });

/** @param {string} expression @returns {Promise<Outcome>} */
function evaluate(expression) {
  return new Promise((resolve) => {
    abandon = resolve;
    /** @type {inspector.Runtime.EvaluateParameterType & {replMode: boolean}} */
    const request = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
    bridge.enter = () => {
      send({ type: "started" });
      session.post("Runtime.evaluate", request, (error, reply) => {
        if (error) resolve(/terminated/.test(error.message) ? interrupted() : { failed: true, value: error });
        else resolve({ failed: Boolean(reply.exceptionDetails), value: valueOf(reply.exceptionDetails?.exception ?? reply.result) });
      });
    };
    try {
      enter.runInThisContext({ breakOnSigint: true });
    } catch {
      resolve(interrupted());
    }
  });
}

const imports = /^[ \t]*import\s*(?:([\w$]+)\s*,?\s*)??(?:\*\s*as\s+([\w$]+)\s*|(\{[^}]*\})\s*)?(?:from\s*)?(["'][^"'\n]+["']);?|(?<![\w$.])import(?=\s*\()/gm;

/** @param {(string | undefined)[]} match */
function asCall([first, all, named, from]) {
  if (!from) return "__abx.load";
  const patterns = [first && `{default: ${first}}`, all, named?.replace(/\s+as\s+/g, ": ")].filter(Boolean);
  const load = `await __abx.load(${from})`;
  return patterns.map((pattern) => `var ${pattern} = ${load};`).join(" ") || `void ${load};`;
}

/** @param {string} source */
function parses(source) {
  try {
    return Boolean(new vm.Script(`async () => {${source}\n}`));
  } catch {
    return false;
  }
}

/** Turns imports, which only a module may have, into calls. @param {string} source */
function withoutImports(source) {
  /** @param {number} [spoilt] where to put a syntax error */
  const rewrite = (spoilt) => source.replace(imports, (_, ...match) => (match[4] === spoilt ? "@" : "") + asCall(match));
  if (!source.includes("import") || !parses(rewrite())) return source;
  // Where a syntax error does no harm, the match is in a string or a comment.
  return source.replace(imports, (text, ...match) => (parses(rewrite(match[4])) ? text : asCall(match)));
}

let count = 0;

/** @param {string} source @returns {Promise<Outcome>} */
async function run(source) {
  if (typescript) source = modules.stripTypeScriptTypes(source);
  const outcome = await evaluate(`${withoutImports(source)}\n//# sourceURL=cell-${++count}`);
  if (outcome.failed || !(outcome.value instanceof Promise)) return outcome;
  const promise = outcome.value;
  return new Promise((resolve) => {
    abandon = resolve;
    promise.then((value) => resolve({ value }), (value) => resolve({ value, failed: true }));
  });
}

/** @param {Request} request */
async function serve({ code, env }) {
  returnToStart();
  const before = Object.keys(env ?? {}).map((name) => ({ name, value: process.env[name] }));
  Object.assign(process.env, env);
  try {
    const { value, failed } = await run(code);
    if (failed) sendError(value);
    else if (value !== undefined) sendResult(value);
  } catch (error) {
    sendError(error);
  }
  for (const { name, value } of before) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  send({ type: "done" });
}

if (typescript) {
  if (!modules.stripTypeScriptTypes) {
    console.error(`TypeScript needs Node.js 22.13 or later, and this is ${process.version}`);
    process.exit(1);
  }
  // The first use warns that the feature is experimental.
  const { emitWarning } = process;
  process.emitWarning = () => {};
  modules.stripTypeScriptTypes("");
  process.emitWarning = emitWarning;
}
process.on("SIGINT", () => abandon(interrupted()));
process.on("uncaughtException", (error) => console.error("Uncaught", error));
readline.createInterface({ input: new net.Socket({ fd: control }) })
  .on("line", (line) => setImmediate(serve, JSON.parse(line)))
  .on("close", () => process.exit());
send({ type: "done" });
