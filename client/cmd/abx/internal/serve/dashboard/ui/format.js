/** @import { Sandbox } from "./api/types" */

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const value = count / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} value */
export const percent = (value) => `${Number(value.toFixed(value < 10 ? 1 : 0))}%`;

/**
 * Is like duration, for something that may have been very short.
 * @param {number} milliseconds
 */
export const timeTaken = (milliseconds) => (milliseconds < 1000 ? `${milliseconds} ms` : duration(milliseconds));

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`.replace(" 0 min", "");
  return `${Math.floor(seconds / 86400)} days`;
}

const clockFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {string | number} time */
export const clock = (time) => clockFormat.format(new Date(time));

/** @param {string} time */
export const dateAndTime = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/**
 * @param {number} count
 * @param {string} one
 */
export const counted = (count, one, several = `${one}s`) => `${count.toLocaleString()} ${count === 1 ? one : several}`;

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");

/**
 * Spells out the characters that would hide or reorder a name's text, as in "photo‹U+202E›gpj.exe".
 * @param {string} name
 */
export const visible = (name) =>
  name.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (character) => `‹U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`);

/**
 * Is like visible for a program's output, which keeps its lines and tabs and loses its colours.
 * @param {string} output
 */
export const printed = (output) =>
  // eslint-disable-next-line no-control-regex -- a terminal's escape sequences begin with ESC
  output.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r\n?/g, "\n").replace(/[^\n\t]+/g, visible);

/** @param {Pick<Sandbox, "sandboxID" | "metadata">} sandbox */
export const nameOf = ({ sandboxID, metadata }) => visible(metadata?.name?.trim() || sandboxID);
