// The control plane, which takes the key.

/** @import { Build, BuildProgress, Key, LifecycleEvent, LogEntry, Metric, NewSandbox, Sandbox, Team, Template } from "./types" */
import { hasStatus, limited, send } from "./http.js";
import { currentKey, signOut } from "./session.js";

const segment = encodeURIComponent;

/**
 * @param {string} method
 * @param {string} path
 * @param {{ body?: object, signal?: AbortSignal }} options
 */
async function request(method, path, { body, signal }) {
  const key = currentKey();
  try {
    const headers = { "X-API-Key": key ?? "", "Content-Type": "application/json" };
    return await send(path, { method, headers, body: body && JSON.stringify(body), signal });
  } catch (error) {
    if (hasStatus(error, 401) && key && key === currentKey()) {
      signOut("Your key no longer works. It may have been revoked.");
    }
    throw error;
  }
}

/** @type {<Reply>(path: string, signal: AbortSignal) => Promise<Reply>} */
const get = async (path, signal) => (await request("GET", path, { signal: limited(signal) })).json();

/** @type {<Reply>(path: string, body: object) => Promise<Reply>} */
const post = async (path, body) => (await request("POST", path, { body })).json();

/**
 * @template Item
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<Item[]>}
 */
async function getAllPages(path, signal) {
  const items = [];
  /** @type {string | null} */
  let token = "";
  while (token !== null) {
    const response = await request("GET", `${path}?nextToken=${segment(token)}`, { signal: limited(signal) });
    items.push(...(await response.json()));
    token = response.headers.get("X-Next-Token");
  }
  return items;
}

/** @type {(key: string) => Promise<unknown>} */
export const checkKey = (key) => send("/teams", { headers: { "X-API-Key": key } });

/** @type {(signal: AbortSignal) => Promise<Team[]>} */
export const listTeams = (signal) => get("/teams", signal);

/** @type {(signal: AbortSignal) => Promise<Sandbox[]>} */
export const listSandboxes = (signal) => getAllPages("/v2/sandboxes", signal);

/** @type {(id: string, signal: AbortSignal) => Promise<Sandbox>} */
export const getSandbox = (id, signal) => get(`/sandboxes/${segment(id)}`, signal);

/** @type {(spec: NewSandbox) => Promise<Sandbox>} */
export const createSandbox = (spec) => post("/v2/sandboxes", spec);

/** @type {(id: string) => Promise<unknown>} */
export const pauseSandbox = (id) => request("POST", `/sandboxes/${segment(id)}/pause`, {});

/** @type {(id: string, timeout: number) => Promise<unknown>} */
export const resumeSandbox = (id, timeout) => post(`/sandboxes/${segment(id)}/connect`, { timeout });

/** @type {(id: string, timeout: number) => Promise<unknown>} */
export const setLifetime = (id, timeout) => request("POST", `/sandboxes/${segment(id)}/timeout`, { body: { timeout } });

/** @type {(id: string, count: number, timeout: number) => Promise<{ sandbox?: Sandbox, error?: { message: string } }[]>} */
export const forkSandbox = (id, count, timeout) => post(`/sandboxes/${segment(id)}/fork`, { count, timeout });

/** @type {(id: string) => Promise<unknown>} */
export const killSandbox = (id) => request("DELETE", `/sandboxes/${segment(id)}`, {});

/** @type {(id: string, sinceUnix: number, signal: AbortSignal) => Promise<Metric[]>} */
export const getMetrics = (id, sinceUnix, signal) => get(`/sandboxes/${segment(id)}/metrics?start=${Math.floor(sinceUnix)}`, signal);

/** @type {(ids: string[], signal: AbortSignal) => Promise<{ sandboxes: Record<string, Metric> }>} */
export const getLatestMetrics = (ids, signal) => get(`/sandboxes/metrics?sandbox_ids=${segment(ids.join())}`, signal);

/** @type {(id: string, query: { limit: string, level: string, search: string }, signal: AbortSignal) => Promise<{ logs: LogEntry[] }>} */
export const getLogs = (id, query, signal) => get(`/v2/sandboxes/${segment(id)}/logs?direction=backward&${new URLSearchParams(query)}`, signal);

/** @type {(id: string, signal: AbortSignal) => Promise<LifecycleEvent[]>} */
export const getLifecycle = (id, signal) => get(`/events/sandboxes/${segment(id)}?limit=100`, signal);

/** @type {(signal: AbortSignal) => Promise<LifecycleEvent[]>} */
export const listRecentlyEnded = (signal) => get("/events/sandboxes?limit=5&types=sandbox.lifecycle.killed", signal);

/** @type {(signal: AbortSignal) => Promise<{ snapshotID: string, names: string[] }[]>} */
export const listSnapshots = (signal) => get("/snapshots", signal);

/** @type {(signal: AbortSignal) => Promise<Template[]>} */
export const listTemplates = (signal) => getAllPages("/templates", signal);

/** @type {(id: string, signal: AbortSignal) => Promise<{ aliases: string[], builds: Build[] }>} */
export const getTemplate = (id, signal) => get(`/templates/${segment(id)}`, signal);

/** @type {(id: string, signal: AbortSignal) => Promise<{ tag: string, buildID: string }[] | null>} */
export const listTags = (id, signal) => get(`/templates/${segment(id)}/tags`, signal);

/** @type {(id: string) => Promise<unknown>} */
export const deleteTemplate = (id) => request("DELETE", `/templates/${segment(id)}`, {});

/** @type {(id: string, buildID: string, offset: number, signal: AbortSignal) => Promise<BuildProgress>} */
export const getBuildProgress = (id, buildID, offset, signal) =>
  get(`/templates/${segment(id)}/builds/${segment(buildID)}/status?logsOffset=${offset}`, signal);

/** @type {(signal: AbortSignal) => Promise<Key[]>} */
export const listKeys = (signal) => get("/api-keys", signal);

/** @type {(name: string) => Promise<{ key: string }>} */
export const createKey = (name) => post("/api-keys", { name });

/** @type {(id: string, name: string) => Promise<unknown>} */
export const renameKey = (id, name) => request("PATCH", `/api-keys/${segment(id)}`, { body: { name } });

/** @type {(id: string) => Promise<unknown>} */
export const revokeKey = (id) => request("DELETE", `/api-keys/${segment(id)}`, {});
