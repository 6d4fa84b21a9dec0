module github.com/agent-sandbox-go/abx/contract

go 1.26.0

require (
	connectrpc.com/connect v1.21.1
	github.com/gorilla/websocket v1.5.3
	go.yaml.in/yaml/v3 v3.0.6
	google.golang.org/protobuf v1.36.12
)
