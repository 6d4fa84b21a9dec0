module github.com/agent-sandbox-go/abx/examples

go 1.26.0

require (
	github.com/agent-sandbox-go/abx/client v0.0.0
	github.com/agent-sandbox-go/abx/server v0.0.0
)
