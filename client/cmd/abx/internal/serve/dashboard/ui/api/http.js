/** @import { Failure } from "./types" */

const readTimeoutMs = 30_000;

export class ApiError extends Error {
  /**
   * @param {number} status The HTTP status, or 0 if there was no reply.
   * @param {Failure} failure
   */
  constructor(status, { message, suggestion }) {
    super(String(message ?? `the reply had the status ${status}`));
    this.status = status;
    this.suggestion = String(suggestion ?? "");
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/**
 * A failure that may pass by itself: no reply, too many requests, or a gateway's or database's trouble.
 * @param {unknown} error
 */
export const isTransient = (error) => !(error instanceof ApiError) || [0, 429, 502, 503, 504].includes(error.status);

/**
 * The API is one level above the dashboard, also where a proxy has put both under a prefix.
 * @param {string} path
 */
export const urlOf = (path) => new URL(`..${path}`, location.href);

/**
 * Ends a read that the service leaves unanswered, so that the page can say so and try again.
 * @param {AbortSignal} signal
 */
export const limited = (signal) => AbortSignal.any([signal, AbortSignal.timeout(readTimeoutMs)]);

/**
 * Makes a request, and throws an ApiError unless it succeeds.
 * @param {string} path
 * @param {RequestInit} init
 */
export async function send(path, init) {
  const response = await fetch(urlOf(path), { ...init, cache: "no-store", redirect: "error" }).catch(() => {
    throw new ApiError(0, { message: "the service does not answer", suggestion: "Check that it runs, and your connection." });
  });
  if (!response.ok) {
    throw new ApiError(response.status, (await response.json().catch(() => null)) ?? {});
  }
  return response;
}
