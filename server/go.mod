module github.com/agent-sandbox-go/abx/server

go 1.26.0

require (
	connectrpc.com/connect v1.21.1
	github.com/agent-sandbox-go/abx/contract v0.0.0
	github.com/creack/pty v1.1.24
	github.com/fsnotify/fsnotify v1.10.1
	github.com/gorilla/websocket v1.5.3
	github.com/labstack/echo/v4 v4.16.6
	github.com/spf13/cobra v1.10.2
	github.com/spf13/viper v1.21.0
	golang.org/x/sys v0.50.0
	google.golang.org/protobuf v1.36.12
)
