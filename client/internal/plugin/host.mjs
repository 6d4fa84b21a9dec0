// Loads a provider plugin of the kind "node" (node/1), and speaks EPP/1 for it on standard input
// and output. The kit that the plugin gets manages sandboxes. Commands, files and code go from abx
// straight to each sandbox's envd, so the kit's classes for those only mark that the plugin has one.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

/** @typedef {Record<string, any>} Json An object whose form is the plugin's, or its service's. */
/** @typedef {{signal: AbortSignal, notify(method: string, params: Json): void, afterResponse(work: () => void): void, shutdown(): void}} Call */
/** @typedef {(method: string, params: Json, call: Call) => Promise<unknown>} Dispatch */

const ENVD_PORT = 49983;

// What the plugin prints must not end up among the messages.
const writeLine = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
const send = (/** @type {Json} */ message) => writeLine(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");

class PluginError extends Error {
  /** @param {number} code @param {string} message @param {Json} [data] */
  constructor(code, message, data) {
    super(message);
    this.code = code;
    this.data = data;
  }
}

/** @type {Record<string, [number, string?]>} */
const errorCodes = {
  AuthenticationError: [-32001], InvalidAPIKeyError: [-32001, "E1001"], InvalidCredentialsError: [-32001, "E1003"],
  SandboxNotFoundError: [-32002, "E2009"], TemplateNotFoundError: [-32002, "E2001"], ProviderResourceNotFoundError: [-32002],
  ProviderFeatureNotSupportedError: [-32003], QuotaExceededError: [-32004], ProviderTimeoutError: [-32005], ProviderConfigError: [-32006],
};

/** Any name is a class, so that a plugin can use one that is not listed above. */
const errors = new Proxy(/** @type {Json} */ ({}), {
  get: (made, /** @type {string} */ name) =>
    (made[name] ??= class extends PluginError {
      /** @param {string} first @param {any} [second] @param {Json} [third] */
      constructor(first, second, third) {
        const [code, sdk_code] = errorCodes[name] ?? [-32000];
        const lacksFeature = typeof second === "string";
        super(code, lacksFeature ? `${first} does not support ${second}` : first, { sdk_code, suggestion: (lacksFeature ? third : second)?.suggestion });
      }
    }),
});

/** The control plane of a service that follows E2B's. */
class Http {
  /** @param {{base_url: string, domain?: string, auth?: {headers: Record<string, string>}, envd_dial?: [string, number] | null}} options */
  constructor(options) {
    this.options = options;
    /** Whether the service is `abx serve`, which is also the way to each sandbox. */
    this.isGateway = false;
  }

  /** @param {string} method @param {string} path @param {{json?: Json, params?: Record<string, string>}} [request] */
  async platformRequest(method, path, { json, params } = {}) {
    const url = this.options.base_url + path + (params ? `?${new URLSearchParams(params)}` : "");
    const headers = { ...this.options.auth?.headers, ...(json && { "Content-Type": "application/json" }) };
    // A redirect would take the key elsewhere.
    const response = await fetch(url, { method, headers, body: json && JSON.stringify(json), redirect: "manual" }).catch((error) => {
      throw new PluginError(-32000, `its service cannot be reached: ${error.cause?.message ?? error.message}`, { sdk_code: "E5001", retryable: true });
    });
    const text = await response.text();
    this.isGateway ||= response.headers.has("Abx-Serve");
    if (response.status >= 300) {
      const code = { 401: -32001, 403: -32001, 404: -32002, 429: -32004, 501: -32003 }[response.status] ?? -32000;
      throw new PluginError(code, `its service answered ${response.status}: ${text.slice(0, 500)}`, { status: response.status, retryable: response.status > 501 });
    }
    return { status: response.status, headers: response.headers, text, json: () => JSON.parse(text) };
  }
}

const pathOf = (/** @type {string} */ id, call = "") => `/sandboxes/${encodeURIComponent(id)}${call}`;
const hasStatus = (/** @type {any} */ error, /** @type {number[]} */ ...statuses) => statuses.includes(error?.data?.status);

class SandboxProtocol {
  /** @param {Http} http */
  constructor(http) {
    this.http = http;
  }

  /** @param {Json} s A sandbox as the service describes it. @returns {Json} */
  _info(s) {
    return {
      sandbox_id: s.sandboxID, template: s.alias || s.templateID, status: s.state, metadata: s.metadata, created_at: s.startedAt, expires_at: s.endAt,
      envd_url: s.envdUrl, envd_access_token: s.envdAccessToken, reported_domain: s.domain,
    };
  }

  /** @param {Json} config */
  async create(config) {
    const json = { templateID: config.template, timeout: config.timeout, metadata: config.metadata, envVars: config.envs, gpu: config.gpu, secure: true };
    const response = await this.http.platformRequest("POST", "/sandboxes", { json }).catch((error) => {
      throw hasStatus(error, 404) ? new errors.TemplateNotFoundError(error.message) : error;
    });
    return this._info(response.json());
  }

  /** @param {string} id */
  async getInfo(id) {
    const response = await this.http.platformRequest("GET", pathOf(id)).catch((error) => {
      throw hasStatus(error, 400) ? new errors.SandboxNotFoundError(error.message) : error; // E2B's answer to an id of another form
    });
    return this._info(response.json());
  }

  /** @param {string} id */
  connect(id) {
    return this.getInfo(id);
  }

  async list() {
    const all = [];
    let nextToken = "";
    do {
      const page = await this.http.platformRequest("GET", "/v2/sandboxes", { params: nextToken ? { nextToken } : {} }).catch((error) => {
        if (hasStatus(error, 404, 405)) return this.http.platformRequest("GET", "/sandboxes");
        throw error;
      });
      all.push(...page.json().map((/** @type {Json} */ s) => this._info(s)));
      nextToken = page.headers.get("X-Next-Token") ?? "";
    } while (nextToken);
    return all;
  }

  /** @param {string} id */
  async kill(id) {
    await this.http.platformRequest("DELETE", pathOf(id));
  }

  /** @param {string} id @param {number} timeout */
  async setTimeout(id, timeout) {
    await this.http.platformRequest("POST", pathOf(id, "/timeout"), { json: { timeout } });
  }

  /** @param {string} id */
  async pause(id) {
    await this.http.platformRequest("POST", pathOf(id, "/pause"));
  }

  /** @param {string} id */
  async resume(id) {
    await this.http.platformRequest("POST", pathOf(id, "/resume"), { json: { timeout: 300 } });
  }
}

class OverEnvd {}
class ProcessProtocol extends OverEnvd {}
class FilesystemProtocol extends OverEnvd {}
class CodeInterpreterProtocol extends OverEnvd {}

const overlay = (/** @type {Json} */ inner, /** @type {Json} */ changes) => Object.assign(Object.create(inner), changes);

/** @param {Json} inner @param {string[]} paths The routes that resume a sandbox, newest first. */
function resumeConnect(inner, paths = ["/sandboxes/{id}/connect"]) {
  return overlay(inner, {
    async resume(/** @type {string} */ id) {
      for (const path of paths) {
        try {
          return await inner.http.platformRequest("POST", path.replace("{id}", encodeURIComponent(id)), { json: { timeout: 300 } });
        } catch (error) {
          if (!hasStatus(error, 404, 405)) throw error;
        }
      }
      return inner.resume(id);
    },
  });
}

const lacking = (/** @type {string} */ what) => () => {
  throw new PluginError(-32003, `abx's host for Node has no ${what}`);
};

const kit = {
  SandboxProtocol, ProcessProtocol, FilesystemProtocol, CodeInterpreterProtocol, errors, hostVersion: "",
  e2b: {
    overlay, resumeConnect, parseExecution: lacking("parseExecution"), loadTemplate: lacking("loadTemplate"),
    withDefault: (/** @type {Json} */ inner, /** @type {string} */ name, /** @type {unknown} */ value) => overlay(inner, { defaults: { [name]: value } }),
  },
  epp: {
    infra: (/** @type {Json} */ _context, /** @type {(tools: Json) => {dispatch: Dispatch}} */ factory) => ({ ownDispatch: factory({ log: console.error }).dispatch }),
  },
};

/** Answers EPP's calls with the protocol objects that a plugin has built. @param {Json} infra @returns {Dispatch} */
function dispatchTo(infra) {
  const sandboxes = infra.sandbox_protocol;
  const http = infra.http_client ?? sandboxes.http;
  const dial = infra.envd_dial ?? http?.options.envd_dial;
  const isStock = (/** @type {Json | undefined} */ given, /** @type {Function} */ stock) => !given || given.constructor === stock;
  const warnings = isStock(infra.process_protocol, ProcessProtocol) && isStock(infra.filesystem_protocol, FilesystemProtocol)
    ? []
    : ["This plugin has its own code for commands or files, which abx does not run: it speaks to the sandbox's envd itself."];
  const urlOf = (/** @type {Json} */ info, /** @type {number} */ port) =>
    http?.isGateway ? http.options.base_url : `https://${port}-${info.sandbox_id}.${info.reported_domain || infra.endpoint?.domain}`;
  const record = (/** @type {Json} */ info) => ({
    ...info, warnings,
    envd_url: info.envd_url || urlOf(info, ENVD_PORT),
    envd_dial: dial?.join(":"),
    envd_user: infra.envd_auth?.basic_user ?? infra.process_protocol?.defaults?.user,
  });
  /** @type {Record<string, (params: Json, call: Call) => Promise<unknown>>} */
  const methods = {
    "sandbox.create": async (p) => record(await sandboxes.create(p, {})),
    "sandbox.get": async (p) => record(await sandboxes.getInfo(p.sandbox_id)),
    "sandbox.list": async () => ({ sandboxes: (await sandboxes.list({})).map(record) }),
    "sandbox.kill": (p) => sandboxes.kill(p.sandbox_id),
    "sandbox.set_timeout": (p) => sandboxes.setTimeout(p.sandbox_id, p.timeout),
    "sandbox.pause": (p) => sandboxes.pause(p.sandbox_id),
    "sandbox.resume": async (p) => void (await sandboxes.resume(p.sandbox_id)),
    "ports.url": async (p) => {
      const info = await sandboxes.getInfo(p.sandbox_id);
      const [url, headers] = sandboxes.hasPortUrl ? await sandboxes.portUrl(p.sandbox_id, p.port) : [urlOf(info, p.port), {}];
      return { url, headers };
    },
    shutdown: async () => ({}),
  };
  return (method, params, call) => methods[method]?.(params, call) ?? Promise.reject(new PluginError(-32601, `there is no method ${method}`));
}

/** @type {Json} */
let infra = {};
/** @type {Dispatch} */
let dispatch = async (_initialize, params, call) => {
  kit.hostVersion = params.host.version;
  const plugin = await import(pathToFileURL(process.argv[2]).href);
  infra = await (await plugin.default(kit)).buildInfra({
    id: params.provider_id, features: new Set(params.features), options: params.config, core: params.core, data_dir: params.data_dir,
    http: (/** @type {Http["options"]} */ options) => new Http(options),
    headerKeyAuth: (/** @type {string} */ key, header = "X-API-Key") => ({ headers: { [header]: key } }),
    noAuth: () => ({ headers: {} }),
  });
  dispatch = infra.ownDispatch ?? dispatchTo(infra);
  return infra.ownDispatch ? dispatch("initialize", params, call) : { protocol: params.protocol, features: params.features };
};

/** @type {Map<number, AbortController>} */
const cancellable = new Map();

/** @param {Json} request */
async function answer({ id, method, params }) {
  if (method === "$/cancel") return cancellable.get(params.id)?.abort();
  const controller = new AbortController();
  cancellable.set(id, controller);
  /** @type {(() => void)[]} */
  const later = [];
  /** @type {Call} */
  const call = {
    signal: controller.signal,
    notify: (method, params) => {
      if (method.endsWith(".exit")) cancellable.delete(id);
      send({ method, params });
    },
    afterResponse: (work) => void later.push(work),
    shutdown: () => {},
  };
  try {
    const isOwnCommand = method === "provider.commands.run" && infra.provider_commands;
    const result = await (isOwnCommand ? infra.provider_commands.run(params.command, params.input, call.signal) : dispatch(method, params, call));
    send({ id, result: result ?? {} });
  } catch (/** @type {any} */ error) {
    send({ id, error: { code: Number.isInteger(error?.code) ? error.code : -32000, message: String(error?.message ?? error), data: error?.data } });
  }
  // A command can be cancelled by the call that started it, until it ends.
  if (method !== "exec.start" && method !== "pty.open") cancellable.delete(id);
  for (const work of later) work();
}

for await (const line of createInterface({ input: process.stdin })) void answer(JSON.parse(line));
process.exit(0);
