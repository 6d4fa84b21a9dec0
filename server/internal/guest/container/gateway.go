package container

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

const (
	// gatewayTimeout is for a Pod, whose containers start in no fixed order.
	gatewayTimeout = 2 * time.Minute
	pollInterval   = 10 * time.Millisecond
)

// JoinGateway waits until the container's gateway guards the network, and adds what programs
// need to use it. The server exits when the gateway has gone, since that cuts the network for good.
func JoinGateway(config *app.Config) error {
	conn, err := net.Dial("unix", layout.GatewaySocket)
	for began := time.Now(); err != nil && time.Since(began) < gatewayTimeout; {
		time.Sleep(pollInterval)
		conn, err = net.Dial("unix", layout.GatewaySocket)
	}
	var greeting layout.Greeting
	if err == nil {
		err = json.NewDecoder(conn).Decode(&greeting)
	}
	if err != nil {
		return fmt.Errorf("the sandbox's gateway does not answer: %w", err)
	}
	for name, content := range greeting.Files {
		file := path.Join(layout.RuntimeDir, name)
		_ = os.Remove(file) // a snapshot has its source's
		if err := os.WriteFile(file, content, 0o644); err != nil {
			return err
		}
	}
	env := map[string]string{}
	for _, layer := range []map[string]string{greeting.Defaults, config.ExtraEnv, greeting.Placeholders} {
		maps.Copy(env, layer)
	}
	config.ExtraEnv = env
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		fmt.Fprintln(os.Stderr, "the sandbox's gateway has ended")
		os.Exit(1)
	}()
	return nil
}
