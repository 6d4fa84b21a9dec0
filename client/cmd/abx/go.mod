module github.com/agent-sandbox-go/abx/client/cmd/abx

go 1.26.0

require (
	github.com/agent-sandbox-go/abx/client v0.0.0
	github.com/agent-sandbox-go/abx/contract v0.0.0
	github.com/spf13/cobra v1.10.2
	golang.org/x/term v0.48.0
)
