/** @import { Envd } from "../api/envd.js" */
import { useEffect, useRef, useState } from "preact/hooks";
import { isTransient } from "../api/http.js";
import { Shell } from "../api/shell.js";
import { rest } from "../hooks.js";
import { explain } from "../parts/status.jsx";

const retryMs = 1000;

/** @typedef {{ state: "waiting" | "connected" | "ended", text: string }} Status */

/** @type {Status} */
const connecting = { state: "waiting", text: "Connecting…" };
/** @type {Status} */
const connected = { state: "connected", text: "Connected" };

const theme = {
  background: "#0d1117", foreground: "#dbe2ea", cursor: "#5eead4", selectionBackground: "#264f5c",
  black: "#484f58", red: "#ff8782", green: "#5fd38d", yellow: "#e8c468", blue: "#79b8ff", magenta: "#d2a8ff", cyan: "#5eead4", white: "#c9d1d9",
  brightBlack: "#8b949e", brightRed: "#ffa8a3", brightGreen: "#86efac", brightYellow: "#fde68a",
  brightBlue: "#a5d0ff", brightMagenta: "#e2c5ff", brightCyan: "#99f6e4", brightWhite: "#ffffff",
};

/**
 * Draws a terminal in an element until the signal aborts.
 * @param {HTMLElement} element
 * @param {AbortSignal} signal
 */
async function openTerminal(element, signal) {
  const { FitAddon, Terminal } = await import("../xterm.js");
  signal.throwIfAborted();
  const terminal = new Terminal({
    theme,
    fontFamily: getComputedStyle(element).fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 5000,
    linkHandler: { activate() {} }, // a link that the sandbox prints stays text
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(element);
  // The shell takes Tab and Escape, so the keyboard needs another way out.
  terminal.attachCustomKeyEventHandler((event) => {
    if (event.key !== "." || !event.ctrlKey) return true;
    event.preventDefault();
    /** @type {HTMLElement | null} */ (document.querySelector(".tabs [aria-current]"))?.focus();
    return false;
  });
  fit.fit();
  terminal.focus();
  const resizes = new ResizeObserver(() => fit.fit());
  resizes.observe(element);
  signal.addEventListener("abort", () => {
    resizes.disconnect();
    terminal.dispose();
  });
  return terminal;
}

/**
 * Keeps a shell connected until it ends, and returns its exit code.
 * @param {Shell} shell
 * @param {(status: Status) => void} report
 * @param {AbortSignal} signal
 */
async function stayAttached(shell, report, signal) {
  for (;;) {
    // A browser opens only six HTTP/1 connections to a host, so a tab that is out of view gives its own back.
    const hidden = new AbortController();
    const attempt = AbortSignal.any([signal, hidden.signal]);
    document.addEventListener("visibilitychange", () => document.hidden && hidden.abort(), { signal: attempt });
    try {
      return await shell.attach(attempt, () => report(connected));
    } catch (error) {
      if (signal.aborted || !isTransient(error)) throw error;
    } finally {
      hidden.abort();
    }
    report({ state: "waiting", text: "Reconnecting…" });
    await rest(retryMs, signal);
  }
}

/** @param {{ envd: Envd }} props */
export function TerminalPanel({ envd }) {
  const screen = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [status, setStatus] = useState(connecting);
  const [attempt, setAttempt] = useState(0);

  useEffect(() => {
    if (!screen.current) return;
    const unmounted = new AbortController();
    const { signal } = unmounted;
    /** @param {Status} next */
    const report = (next) => signal.aborted || setStatus(next);
    report(connecting);
    openTerminal(screen.current, signal)
      .then((terminal) => stayAttached(new Shell(envd, terminal), report, signal))
      .then((code) => `The shell ended with status ${code}.`, explain)
      .then((text) => report({ state: "ended", text }));
    return () => unmounted.abort();
  }, [envd, attempt]);

  return (
    <div class="console">
      <div class="screen" ref={screen} />
      <div class="bar">
        <span role="status" data-state={status.state}>
          {status.text}
        </span>
        {status.state === "ended" && <button onClick={() => setAttempt(attempt + 1)}>New shell</button>}
        <span class="optional">
          <kbd>Ctrl</kbd> <kbd>.</kbd> leaves the terminal
        </span>
      </div>
    </div>
  );
}
