// A Node plugin for a service that speaks E2B's protocol. It changes one call, and adds an operation.

/** @param {any} kit The host's helpers, which docs/plugins.md lists. */
export default function create(kit) {
  return {
    /** @param {any} ctx The plugin's settings, and a client for its service. */
    buildInfra(ctx) {
      const { base_url, api_key, usual_template } = ctx.options;
      const http = ctx.http({ base_url, auth: ctx.headerKeyAuth(api_key, "X-API-Key") });
      const plain = kit.e2b.resumeConnect(new kit.SandboxProtocol(http));
      return {
        http_client: http,
        endpoint: { base_url, domain: new URL(base_url).hostname.replace(/^api\./, "") },
        sandbox_protocol: kit.e2b.overlay(plain, {
          create: (/** @type {{template: string}} */ config) =>
            plain.create({ ...config, template: config.template === "base" ? usual_template : config.template }),
        }),
        provider_commands: { run: async () => ({ count: (await plain.list()).length }) },
      };
    },
  };
}
