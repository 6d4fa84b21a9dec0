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
        below-client:
          files: ["**/client/provider/**", "**/client/serverclient/**", "**/client/template/**", "!$test"]
          deny:
            - {pkg: "github.com/agent-sandbox-go/abx/client$", desc: client imports this package}
        server:
          files: ["**/server/**", "!**/examples/**"]
          deny:
            - {pkg: github.com/agent-sandbox-go/abx/client, desc: the server never imports the client}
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
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
