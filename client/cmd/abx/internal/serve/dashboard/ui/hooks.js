import { useEffect, useRef, useState } from "preact/hooks";
import { isTransient } from "./api/http.js";

/** How many times as long as a load took a page rests at least, so that it asks less of a slow service. */
const restFactor = 3;
const retryMs = 3000;

const changes = new EventTarget();

/** Has everything on the page load again now, after the user has changed something. */
export const refresh = () => changes.dispatchEvent(new Event("change"));

/**
 * Waits for the time to pass or for a refresh, and then for the tab to be in view.
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function rest(milliseconds, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const over = new AbortController();
    const wake = () => {
      if (document.hidden && !signal.aborted) return;
      clearTimeout(timer);
      over.abort();
      resolve();
    };
    const timer = Number.isFinite(milliseconds) ? setTimeout(wake, milliseconds) : undefined;
    changes.addEventListener("change", wake, { signal: over.signal });
    document.addEventListener("visibilitychange", wake, { signal: over.signal });
    signal.addEventListener("abort", wake, { signal: over.signal });
  });
}

/**
 * The last data that loaded, and the error if the latest attempt failed.
 * @template Data
 * @typedef {{ data?: Data, error?: unknown }} Live
 */

/**
 * Loads data, and again at an interval and whenever one of the inputs changes.
 * @template Data
 * @param {(signal: AbortSignal) => Promise<Data>} load
 * @param {number} intervalMs
 * @param {unknown[]} inputs
 * @returns {Live<Data>}
 */
export function useLive(load, intervalMs, inputs = []) {
  const [live, setLive] = useState(/** @type {Live<Data>} */ ({}));
  useEffect(() => {
    const unmounted = new AbortController();
    const { signal } = unmounted;
    let outdated = false;
    changes.addEventListener("change", () => (outdated = true), { signal });
    (async () => {
      while (!signal.aborted) {
        outdated = false;
        const began = performance.now();
        const outcome = await load(signal).then((data) => ({ data, error: undefined }), (error) => ({ error }));
        if (signal.aborted) return;
        setLive((last) => ({ ...last, ...outcome }));
        const pauseMs = outcome.error && isTransient(outcome.error) ? Math.min(intervalMs, retryMs) : intervalMs;
        if (!outdated) await rest(Math.max(pauseMs, restFactor * (performance.now() - began)), signal);
      }
    })();
    return () => unmounted.abort();
  }, [intervalMs, ...inputs]);
  return live;
}

/** The time in milliseconds, renewed each second. */
export function useNow() {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return now;
}

/**
 * Runs an action when a key is pressed outside any field or dialog.
 * @param {string} key
 * @param {() => void} action
 */
export function useShortcut(key, action) {
  const latest = useRef(action);
  latest.current = action;
  useEffect(() => {
    /** @param {KeyboardEvent} event */
    const onKey = (event) => {
      const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
      if (event.key !== key || typing || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      latest.current();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [key]);
}
