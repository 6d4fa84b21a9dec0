module github.com/agent-sandbox-go/abx/scripts

go 1.26.0

require github.com/agent-sandbox-go/abx/contract v0.0.0

require (
	connectrpc.com/connect v1.21.1 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/agent-sandbox-go/abx/contract => ../contract

tool (
	connectrpc.com/connect/cmd/protoc-gen-connect-go
	github.com/agent-sandbox-go/abx/scripts/protoc-gen-abx
	google.golang.org/protobuf/cmd/protoc-gen-go
)
