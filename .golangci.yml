version: "2"
run:
  allow-parallel-runners: true
linters:
  enable: [depguard, errorlint, misspell, nolintlint, revive, unconvert]
  settings:
    errcheck:
      exclude-functions:
        - (*github.com/agent-sandbox-go/abx/client.Sandbox).Kill # made to be deferred, like Close
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: var-naming
        - name: receiver-naming
        - name: indent-error-flow
    depguard:
      rules:
        contract:
          files: ["**/contract/**", "!**/interop/**"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/client, desc: the contract imports neither side}
            - {pkg: github.com/agent-sandbox-go/abx/server, desc: the contract imports neither side}
        client:
          files: ["**/client/**"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/server, desc: the client never imports the server}
        # The layers of the client module, lowest first. docs/architecture.md draws them.
        client-base:
          files:
            - "**/client/provider/*.go"
            - "**/client/internal/ids/**"
            - "**/client/internal/poll/**"
            - "**/client/internal/serverbin/**"
            - "**/client/internal/wholefile/**"
            - "**/client/internal/yamlnode/**"
            - "!$test"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/client/provider", desc: this package is below every provider}
            - {pkg: "github.com/agent-sandbox-go/abx/client/template", desc: this package is below templates}
            - {pkg: "github.com/agent-sandbox-go/abx/client/internal", desc: the lowest packages import only the contract}
        client-shared:
          files:
            - "**/client/template/**"
            - "**/client/provider/internal/**"
            - "**/client/internal/catalog/**"
            - "**/client/internal/config/**"
            - "**/client/internal/controlclient/**"
            - "**/client/internal/e2bapi/**"
            - "**/client/internal/envd/**"
            - "**/client/internal/eventrecord/**"
            - "**/client/internal/localstate/**"
            - "**/client/internal/resources/**"
            - "**/client/internal/templatespec/**"
            - "**/client/internal/transport/**"
            - "!$test"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/client/provider/alicloud", desc: providers import this package}
            - {pkg: "github.com/agent-sandbox-go/abx/client/provider/docker", desc: providers import this package}
            - {pkg: "github.com/agent-sandbox-go/abx/client/provider/e2b", desc: providers import this package}
            - {pkg: "github.com/agent-sandbox-go/abx/client/provider/kubernetes", desc: providers import this package}
            - {pkg: "github.com/agent-sandbox-go/abx/client/provider/local", desc: providers import this package}
            - {pkg: "github.com/agent-sandbox-go/abx/client/provider/microvm", desc: providers import this package}
        client-connections:
          files:
            - "**/client/internal/config/**"
            - "**/client/internal/controlclient/**"
            - "**/client/internal/envd/**"
            - "**/client/internal/resources/**"
            - "**/client/internal/transport/**"
            - "**/client/provider/internal/**"
            - "!**/client/provider/internal/supervised/**"
            - "!$test"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/client/template", desc: reaching or starting a server needs no template}
            - {pkg: "github.com/agent-sandbox-go/abx/client/internal/templatespec", desc: reaching or starting a server needs no template}
            - {pkg: "github.com/agent-sandbox-go/abx/client/internal/catalog", desc: reaching or starting a server needs no template}
        below-client:
          files:
            - "**/client/provider/**"
            - "**/client/serverclient/**"
            - "**/client/template/**"
            - "**/client/internal/**"
            - "!**/client/internal/bench/**"
            - "!**/client/internal/testbed/pressure/**"
            - "!**/client/internal/containertest/**"
            - "!$test"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/client$", desc: client imports this package}
            - {pkg: "github.com/agent-sandbox-go/abx/client/cmd", desc: this is built on client}
            - {pkg: "github.com/agent-sandbox-go/abx/client/compat", desc: this is built on client}
            - {pkg: "github.com/agent-sandbox-go/abx/client/mcp", desc: this is built on client}
            - {pkg: "github.com/agent-sandbox-go/abx/client/remote", desc: this is built on client}
            - {pkg: "github.com/agent-sandbox-go/abx/client/session", desc: this is built on client}
            - {pkg: "github.com/agent-sandbox-go/abx/client/tools", desc: this is built on client}
            - {pkg: "github.com/agent-sandbox-go/abx/client/tracing", desc: this is built on client}
        server:
          files: ["**/server/**", "!**/examples/**"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/client, desc: the server never imports the client}
        host:
          files: ["**/server/internal/host/**", "!$test"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/face, desc: "what runs outside a sandbox knows nothing of the server inside"}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/service, desc: "what runs outside a sandbox knows nothing of the server inside"}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/admission, desc: "what runs outside a sandbox knows nothing of the server inside"}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/engine, desc: "what runs outside a sandbox knows nothing of the server inside"}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/app, desc: "what runs outside a sandbox knows nothing of the server inside"}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/route, desc: "what runs outside a sandbox knows nothing of the server inside"}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/guest, desc: "what runs outside a sandbox knows nothing of the server inside"}
        supervisor:
          files: ["**/server/internal/host/supervisor/**", "!$test"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/host/namespaces, desc: the supervisor knows only package machine}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/host/microvm, desc: the supervisor knows only package machine}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/host/cgroup, desc: the supervisor knows only package machine}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/host/layer, desc: the supervisor knows only package machine}
        inside:
          files: ["**/server/internal/**", "!**/server/internal/host/**"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/host, desc: nothing that runs inside a sandbox imports the host's code}
        admission:
          files: ["**/server/internal/admission/**"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/face, desc: faces import admission}
        engines:
          files: ["**/server/internal/engine/**", "!$test"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/face, desc: an engine knows no face}
            - {pkg: github.com/agent-sandbox-go/abx/server/internal/admission, desc: admission comes before an engine}
            - {pkg: github.com/labstack/echo, desc: an engine knows nothing of HTTP}
        # The layers of the agent engine, lowest first. docs/architecture.md lists them.
        agent-base:
          files:
            - "**/engine/agent/driver/**"
            - "**/engine/agent/shape/**"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent", desc: the lowest packages import no other part of the agent engine}
        agent-store:
          files:
            - "**/engine/agent/store/**"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent$", desc: agent imports its parts}
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent/delivery", desc: the store knows nothing of what it holds}
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions", desc: the store knows nothing of what it holds}
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent/turns", desc: the store knows nothing of what it holds}
        agent-delivery:
          files:
            - "**/engine/agent/delivery/**"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent$", desc: agent imports its parts}
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions", desc: delivery is told of events through an Announcer}
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent/turns", desc: delivery knows nothing of turns}
        agent-sessions:
          files:
            - "**/engine/agent/sessions/**"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent$", desc: agent imports its parts}
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent/delivery", desc: sessions reaches webhooks through an Announcer}
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent/turns", desc: turns imports sessions}
        agent-turns:
          files:
            - "**/engine/agent/turns/**"
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent$", desc: agent imports its parts}
            - {pkg: "github.com/agent-sandbox-go/abx/server/internal/engine/agent/delivery", desc: turns only append to the log}
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
