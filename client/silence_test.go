package client_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// tapped is a provider that lets a test replace each connection to its sandboxes.
type tapped struct {
	provider.Provider
	tap func(net.Conn) net.Conn
}

func (p tapped) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	handle, err := p.Provider.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	dial := handle.Server.Dial
	handle.Server.Dial = func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		return p.tap(conn), nil
	}
	return handle, nil
}

func createTapped(t *testing.T, tap func(net.Conn) net.Conn) *client.Sandbox {
	settings := func(key string) string { return map[string]string{"reconnect_timeout": "1"}[key] }
	return createWith(t, must(client.New(client.Options{Provider: tapped{localProvider(), tap}, Settings: settings})), client.Spec{})
}

// fading is a connection that carries only so many bytes in one direction once a request
// has had the trigger in it. It stays open, and other connections work.
type fading struct {
	net.Conn
	trigger  string
	toServer bool

	mu        sync.Mutex
	triggered bool
	left      int
}

// passes returns how many of these bytes get through.
func (c *fading) passes(toServer bool, p []byte) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.triggered = c.triggered || toServer && bytes.Contains(p, []byte(c.trigger))
	if !c.triggered || toServer != c.toServer {
		return len(p)
	}
	n := min(len(p), c.left)
	c.left -= n
	return n
}

func (c *fading) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(p[:c.passes(true, p)])
	return len(p), err
}

func (c *fading) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if n = c.passes(false, p[:n]); n > 0 || err != nil {
			return n, err
		}
	}
}

func TestEveryCallNoticesThatItsOwnConnectionIsSilent(t *testing.T) {
	t.Parallel()
	local := t.TempDir()
	check(t, os.WriteFile(filepath.Join(local, "data"), noise(1<<20), 0o644))
	type call func(context.Context, *client.Sandbox) error
	write := func(ctx context.Context, sb *client.Sandbox) error {
		return sb.Files().Write(ctx, "data", bytes.NewReader(noise(1<<20)))
	}
	runCode := func(ctx context.Context, sb *client.Sandbox) error {
		_, err := sb.RunCode(ctx, client.Code{Language: "bash", Source: "sleep 600"})
		return err
	}
	cases := map[string]struct {
		trigger  string
		toServer bool
		after    int
		call     call
	}{
		"an upload that never arrives": {"POST /files", true, 0, write},
		"an upload, halfway":           {"POST /files", true, 500_000, write},
		"the reply to an upload":       {"POST /files", false, 0, write},
		"a tree upload": {"POST /files", true, 500_000, func(ctx context.Context, sb *client.Sandbox) error {
			return sb.Files().Upload(ctx, local, "tree")
		}},
		"a tree download": {"archive=tar", false, 500_000, func(ctx context.Context, sb *client.Sandbox) error {
			if _, err := sb.Shell(ctx, "head -c 1000000 /dev/zero > data"); err != nil {
				return err
			}
			return sb.Files().Download(ctx, ".", filepath.Join(local, "..", "down"))
		}},
		"a cell that never arrives": {"/execute", true, 0, runCode},
		"a cell that runs":          {"/execute", false, 0, runCode},
		"a new context": {"/contexts", false, 0, func(ctx context.Context, sb *client.Sandbox) error {
			_, err := sb.CreateCodeContext(ctx, client.CodeContextOptions{Language: "bash"})
			return err
		}},
		"a move":    {"/Move", false, 0, func(ctx context.Context, sb *client.Sandbox) error { return sb.Files().Move(ctx, "a", "b") }},
		"a removal": {"/Remove", true, 0, func(ctx context.Context, sb *client.Sandbox) error { return sb.Files().Remove(ctx, "a") }},
		"a named command": {"/commands/", false, 0, func(ctx context.Context, sb *client.Sandbox) error {
			return sb.Server().Call(ctx, "any", nil, nil)
		}},
		"a stream of events": {"/shell/stream", false, 0, func(ctx context.Context, sb *client.Sandbox) error {
			for _, err := range sb.Server().ShellStream(ctx, &abxv1.ShellStreamRequest{Command: "sh -c 'echo a; sleep 600'"}) {
				if err != nil {
					return err
				}
			}
			return nil
		}},
		"a WebSocket": {"websocket", false, 400, func(ctx context.Context, sb *client.Sandbox) error {
			terminal, err := openRESTTerminal(ctx, sb)
			if err != nil {
				return err
			}
			defer terminal.Close()
			_, err = io.Copy(io.Discard, terminal)
			return err
		}},
	}
	// The cases only wait, so they all run at once.
	var all sync.WaitGroup
	for name, c := range cases {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				sb := createTapped(t, func(conn net.Conn) net.Conn {
					return &fading{Conn: conn, trigger: c.trigger, toServer: c.toServer, left: c.after}
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				expectError(t, c.call(ctx, sb), client.ErrConnection, "silent")
			})
		})
	}
	all.Wait()
}

func openRESTTerminal(ctx context.Context, sb *client.Sandbox) (*serverclient.Terminal, error) {
	session, err := sb.Server().PtyCreateSession(ctx, nil)
	if err != nil {
		return nil, err
	}
	return sb.Server().Terminal(ctx, session.GetSessionId())
}

// pause is a reader that has nothing, and takes its time to say so.
type pause time.Duration

func (p pause) Read([]byte) (int, error) {
	time.Sleep(time.Duration(p))
	return 0, io.EOF
}

func TestSlowCallsAreNotSilentConnections(t *testing.T) {
	t.Parallel()
	// Each is quiet for longer than a silence and the question that follows it.
	sb, ctx := createTapped(t, func(conn net.Conn) net.Conn { return conn }), t.Context()
	terminal := must(openRESTTerminal(ctx, sb))
	defer terminal.Close()
	must(io.WriteString(terminal, "sleep 5; exit\n"))
	var all sync.WaitGroup
	for name, call := range map[string]func() error{
		"a slow source": func() error {
			return sb.Files().Write(ctx, "slow", io.MultiReader(strings.NewReader("a"), pause(5*time.Second), strings.NewReader("b")))
		},
		"a quiet cell": func() error {
			_, err := sb.RunCode(ctx, client.Code{Language: "bash", Source: "echo a; sleep 5"})
			return err
		},
		"a long call": func() error {
			_, err := sb.Server().Shell(ctx, &abxv1.ShellRequest{Command: "sleep 5"})
			return err
		},
		"a quiet WebSocket": func() error {
			_, err := io.Copy(io.Discard, terminal)
			return err
		},
	} {
		all.Go(func() {
			if err := call(); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	all.Wait()
}
