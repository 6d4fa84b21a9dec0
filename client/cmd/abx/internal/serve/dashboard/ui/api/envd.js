// A sandbox's own server, reached through the service's gateway. It gets the sandbox's token and never the key.

/** @import { FileEntry, Process, ProcessEvent, Sandbox } from "./types" */
import { sha256 } from "@noble/hashes/sha2.js";
import { ApiError, limited, send, urlOf } from "./http.js";
import { getSandbox } from "./service.js";

const envdPort = "49983";
/** For an image whose profile sets none: the directory, in colour. */
const prompt = String.raw`\[\e[36m\]\w\[\e[0m\] \$ `;
const signatureSeconds = 300;
// A message of a Connect stream begins with a byte of flags and four of length.
const envelopeBytes = 5;
const endOfStream = 2;
const maxMessageBytes = 16 << 20;

const encoder = new TextEncoder();

/** @param {Uint8Array} bytes */
const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

/** @param {string} text */
export const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

/**
 * @param {Response} response
 * @returns {AsyncGenerator<Uint8Array<ArrayBuffer>>}
 */
async function* chunksOf(response) {
  const reader = response.body?.getReader();
  if (!reader) return;
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) yield chunk.value;
  } finally {
    reader.cancel().catch(() => {}); // the connection has already broken
  }
}

export class Envd {
  #id;
  #token;
  #headers;

  /** @param {Sandbox} sandbox */
  constructor({ sandboxID, envdAccessToken = "" }) {
    this.#id = sandboxID;
    this.#token = envdAccessToken;
    this.#headers = { "E2b-Sandbox-Id": sandboxID, "E2b-Sandbox-Port": envdPort, "X-Access-Token": envdAccessToken };
  }

  /**
   * Comes before each call that a page makes by itself, since a request may resume a paused sandbox.
   * @param {AbortSignal} signal
   */
  async requireRunning(signal) {
    const { state } = await getSandbox(this.#id, signal);
    if (state !== "running") throw new ApiError(503, { message: `the sandbox is ${state}` });
  }

  /** @type {<Reply>(procedure: string, message: object, signal: AbortSignal) => Promise<Reply>} */
  #call = async (procedure, message, signal) => {
    const headers = { ...this.#headers, "Content-Type": "application/json" };
    return (await send(procedure, { method: "POST", headers, body: JSON.stringify(message), signal: limited(signal) })).json();
  };

  /**
   * @param {string} procedure
   * @param {object} message
   * @param {AbortSignal} signal
   * @returns {AsyncGenerator<ProcessEvent>}
   */
  async *#stream(procedure, message, signal) {
    const payload = encoder.encode(JSON.stringify(message));
    const envelope = new DataView(new ArrayBuffer(envelopeBytes));
    envelope.setUint32(1, payload.length);
    const headers = { ...this.#headers, "Content-Type": "application/connect+json" };
    const response = await send(procedure, { method: "POST", headers, body: new Blob([envelope, payload]), signal });

    let pending = new Uint8Array();
    for await (const chunk of chunksOf(response)) {
      const joined = new Uint8Array(pending.length + chunk.length);
      joined.set(pending);
      joined.set(chunk, pending.length);
      pending = joined;
      while (pending.length >= envelopeBytes) {
        const end = envelopeBytes + new DataView(pending.buffer, pending.byteOffset).getUint32(1);
        if (end > maxMessageBytes) throw new ApiError(400, { message: "the sandbox sent a message of more than 16 MiB" });
        if (pending.length < end) break;
        const reply = JSON.parse(new TextDecoder().decode(pending.subarray(envelopeBytes, end)));
        if (pending[0] & endOfStream) {
          if (reply.error) throw new ApiError(reply.error.code === "unavailable" ? 503 : 400, reply.error);
          return;
        }
        yield reply.event ?? {};
        pending = pending.subarray(end);
      }
    }
  }

  /** @type {(signal: AbortSignal) => Promise<{ processes?: Process[] }>} */
  listProcesses = (signal) => this.#call("/process.Process/List", {}, signal);

  /**
   * Starts a login shell that no connection owns, and returns its command's id.
   * @param {string} tag
   * @param {{ cols: number, rows: number }} size
   * @param {AbortSignal} signal
   */
  async startShell(tag, size, signal) {
    const process = { cmd: "/bin/bash", args: ["-i", "-l"], envs: { TERM: "xterm-256color", LANG: "C.UTF-8", PS1: prompt } };
    for await (const { start } of this.#stream("/process.Process/Start", { process, pty: { size }, tag, detached: true }, signal)) {
      if (start) return start.commandId;
    }
    throw new ApiError(502, { message: "the shell did not start" });
  }

  /** @type {(commandId: string, offset: number, signal: AbortSignal) => AsyncGenerator<ProcessEvent>} */
  follow = (commandId, offset, signal) => this.#stream("/process.Process/Connect", { process: { commandId }, offset }, signal);

  /** @type {(commandId: string, bytes: Uint8Array, signal: AbortSignal) => Promise<unknown>} */
  type = (commandId, bytes, signal) => this.#call("/process.Process/SendInput", { process: { commandId }, input: { pty: toBase64(bytes) } }, signal);

  /** @type {(commandId: string, size: { cols: number, rows: number }, signal: AbortSignal) => Promise<unknown>} */
  resize = (commandId, size, signal) => this.#call("/process.Process/Update", { process: { commandId }, pty: { size } }, signal);

  /** @type {(path: string, signal: AbortSignal) => Promise<{ entry: FileEntry }>} */
  stat = (path, signal) => this.#call("/filesystem.Filesystem/Stat", { path }, signal);

  /** @type {(path: string, signal: AbortSignal) => Promise<{ entries?: FileEntry[] }>} */
  list = (path, signal) => this.#call("/filesystem.Filesystem/ListDir", { path }, signal);

  /**
   * Reads the beginning of a file, and stops there even if the sandbox sends more.
   * @param {string} path
   * @param {number} maxBytes
   * @param {AbortSignal} signal
   */
  async head(path, maxBytes, signal) {
    const headers = { ...this.#headers, Range: `bytes=0-${maxBytes - 1}` };
    const chunks = [];
    let length = 0;
    for await (const chunk of chunksOf(await send(`/files?${new URLSearchParams({ path })}`, { headers, signal }))) {
      chunks.push(chunk);
      length += chunk.length;
      if (length >= maxBytes) break;
    }
    return new Blob(chunks).slice(0, maxBytes);
  }

  /**
   * @param {string} path
   * @param {Blob} content
   */
  async upload(path, content) {
    const headers = { ...this.#headers, "Content-Type": "application/octet-stream" };
    await send(`/files?${new URLSearchParams({ path })}`, { method: "POST", headers, body: content });
  }

  /**
   * Returns a short-lived URL for one file, with which the browser streams it to disk.
   * @param {string} path
   */
  async downloadURL(path) {
    // A refusal is shown here with its cause, which a failed download would hide. The reply
    // also gives the sandbox's clock, by which the signature expires.
    const trial = await send(`/files?${new URLSearchParams({ path })}`, { headers: { ...this.#headers, Range: "bytes=0-0" } });
    await trial.body?.cancel();
    const now = Date.parse(trial.headers.get("Date") ?? "") || Date.now();
    const expiration = String(Math.floor(now / 1000) + signatureSeconds);
    // The browser's own SHA-256 is missing on pages that are served without TLS.
    const digest = sha256(encoder.encode([path, "read", "", this.#token, expiration].join(":")));
    const signature = `v1_${toBase64(digest).replace(/=+$/, "")}`;
    return urlOf(`/files?${new URLSearchParams({ path, signature, signature_expiration: expiration })}`).href;
  }
}
