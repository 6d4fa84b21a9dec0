module github.com/agent-sandbox-go/abx/scripts

go 1.26.0

require (
	github.com/agent-sandbox-go/abx/contract v0.0.0
	golang.org/x/exp v0.0.0-20261121134650-e1094eeca1b5
	golang.org/x/mod v0.43.0
	golang.org/x/tools v0.53.0
	google.golang.org/protobuf v1.36.12
)

require (
	connectrpc.com/connect v1.21.1 // indirect
	golang.org/x/sync v0.25.0 // indirect
)

replace github.com/agent-sandbox-go/abx/contract => ../contract

tool (
	connectrpc.com/connect/cmd/protoc-gen-connect-go
	github.com/agent-sandbox-go/abx/scripts/protoc-gen-abx
	google.golang.org/protobuf/cmd/protoc-gen-go
)

ignore node_modules
