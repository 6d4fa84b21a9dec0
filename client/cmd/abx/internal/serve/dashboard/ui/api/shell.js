// Joins an xterm.js terminal to a shell in a sandbox.

/** @import { Terminal } from "@xterm/xterm" */
/** @import { Envd } from "./envd.js" */
import { fromBase64 } from "./envd.js";
import { ApiError } from "./http.js";

/** Marks the dashboard's shell among the sandbox's processes, so that a later visit finds it again. */
const shellTag = "abx-dashboard";
const maxInputBytes = 32 << 10;
const maxBacklogBytes = 256 << 10;
const maxUndrawnBytes = 64 << 10;

export class Shell {
  #envd;
  #terminal;
  #commandId = "";
  /** How much of the shell's output the terminal has been given, and has drawn. */
  #offset = 0;
  #drawnOffset = 0;

  /**
   * @param {Envd} envd
   * @param {Terminal} terminal
   */
  constructor(envd, terminal) {
    this.#envd = envd;
    this.#terminal = terminal;
  }

  get #size() {
    return { cols: this.#terminal.cols, rows: this.#terminal.rows };
  }

  /**
   * Connects until the shell ends, and returns its exit code. After it has thrown, another call
   * continues where the output stopped.
   * @param {AbortSignal} signal
   * @param {() => void} onConnected
   */
  async attach(signal, onConnected) {
    await this.#envd.requireRunning(signal);
    const { processes = [] } = await this.#envd.listProcesses(signal);
    const running = processes.find(({ tag, commandId }) => (this.#commandId ? commandId === this.#commandId : tag === shellTag));
    this.#commandId ||= running?.commandId ?? (await this.#envd.startShell(shellTag, this.#size, signal));

    const broken = new AbortController();
    const connection = AbortSignal.any([signal, broken.signal]);
    const type = this.#inputQueue(connection, () => broken.abort());
    const resize = () => this.#envd.resize(this.#commandId, this.#size, connection).catch(() => {}); // the stream reports what is wrong
    // Old output may hold questions to the terminal, whose answers would now arrive as typing.
    const oldOutputEnd = Number(running?.endOffset ?? 0);
    let caughtUp = false;
    const listeners = [
      this.#terminal.onData((text) => caughtUp && type(new TextEncoder().encode(text))),
      this.#terminal.onBinary((text) => caughtUp && type(Uint8Array.from(text, (character) => character.charCodeAt(0)))),
      this.#terminal.onResize(resize),
    ];
    try {
      for await (const { start, data, end } of this.#follow(oldOutputEnd, connection)) {
        if (end) return end.exitCode ?? 0;
        if (start) await resize();
        if (data?.pty) await this.#show(fromBase64(data.pty), Number(data.offset ?? 0));
        if (!caughtUp && this.#offset >= oldOutputEnd) {
          await this.#drawn();
          caughtUp = true;
          onConnected();
        }
      }
      throw new ApiError(502, { message: "the connection was cut" });
    } finally {
      broken.abort();
      for (const listener of listeners) listener.dispose();
    }
  }

  /**
   * Yields the shell's events, and skips ahead when it is far behind. A program can print faster
   * than a browser draws, and the screen would then keep scrolling long after a Ctrl+C.
   * @param {number} outputEnd
   * @param {AbortSignal} signal
   */
  async *#follow(outputEnd, signal) {
    for (let behind = true; behind; ) {
      behind = false;
      let checkedAt = Math.max(this.#offset, outputEnd - maxBacklogBytes);
      for await (const event of this.#envd.follow(this.#commandId, checkedAt, signal)) {
        yield event;
        if (this.#offset - checkedAt < maxBacklogBytes) continue;
        checkedAt = this.#offset;
        const { processes = [] } = await this.#envd.listProcesses(signal);
        outputEnd = Number(processes.find(({ commandId }) => commandId === this.#commandId)?.endOffset ?? 0);
        behind = outputEnd - this.#offset > maxBacklogBytes;
        if (behind) break;
      }
    }
  }

  /**
   * Waits now and then for the terminal, so that output does not pile up in the browser.
   * @param {Uint8Array} bytes
   * @param {number} offset
   */
  async #show(bytes, offset) {
    if (offset > this.#offset) this.#terminal.write("\r\n\x1b[0;2m[some output was skipped]\x1b[0m\r\n");
    this.#terminal.write(bytes);
    this.#offset = offset + bytes.length;
    if (this.#offset - this.#drawnOffset > maxUndrawnBytes) await this.#drawn();
  }

  async #drawn() {
    await new Promise((resolve) => this.#terminal.write("", () => resolve(undefined)));
    this.#drawnOffset = this.#offset;
  }

  /**
   * Returns a function that sends input one request at a time, since requests can overtake each other.
   * @param {AbortSignal} signal
   * @param {() => void} onFailure
   * @returns {(bytes: Uint8Array) => void}
   */
  #inputQueue(signal, onFailure) {
    /** @type {number[]} */
    const waiting = [];
    let sending = false;
    const drain = async () => {
      sending = true;
      while (waiting.length > 0) await this.#envd.type(this.#commandId, Uint8Array.from(waiting.splice(0, maxInputBytes)), signal);
      sending = false;
    };
    return (bytes) => {
      for (const byte of bytes) waiting.push(byte);
      if (!sending) drain().catch(onFailure);
    };
  }
}
