package client_test

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
)

// detour holds back the first request that has the trigger in it, and tells its sender that the
// connection is cut. The request arrives whole later, as from a gateway that had it in a queue.
type detour struct {
	trigger string

	mu      sync.Mutex
	conn    net.Conn
	request bytes.Buffer
}

type detouredConn struct {
	net.Conn
	detour *detour
	near   net.Conn // what the sender reads
	cut    func()
}

func (d *detour) tap(conn net.Conn) net.Conn {
	near, far := net.Pipe()
	c := &detouredConn{Conn: conn, detour: d, near: near, cut: func() { far.Close() }}
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, conn)
	}()
	return c
}

func (c *detouredConn) Read(p []byte) (int, error) { return c.near.Read(p) }

func (c *detouredConn) Write(p []byte) (int, error) {
	d := c.detour
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.conn == nil && bytes.Contains(p, []byte(d.trigger)) {
		d.conn = c
	}
	if d.conn != c {
		return c.Conn.Write(p)
	}
	d.request.Write(p)
	if request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(d.request.Bytes()))); err == nil {
		if _, err := io.ReadAll(request.Body); err == nil {
			c.cut()
		}
	}
	return len(p), nil
}

// deliver sends the request that was held back, and returns once the server has answered it.
func (d *detour) deliver(t *testing.T, sb *client.Sandbox) {
	route, _ := sb.ServerRoute()
	conn := must(route.Dial(t.Context()))
	defer conn.Close()
	must(conn.Write(d.request.Bytes()))
	must(http.ReadResponse(bufio.NewReader(conn), nil)).Body.Close()
}

func TestHeldUpChangeNeverLandsAfterALaterOne(t *testing.T) {
	t.Parallel()
	tree := t.TempDir()
	check(t, os.WriteFile(filepath.Join(tree, "file"), []byte("old"), 0o644))
	for name, c := range map[string]struct {
		trigger string
		retried bool
		change  func(*testing.T, client.Files) error
	}{
		"a write": {"POST /files", true, func(t *testing.T, f client.Files) error {
			return f.Write(t.Context(), "file", strings.NewReader("old"))
		}},
		"a write from a stream": {"POST /files", false, func(t *testing.T, f client.Files) error {
			return f.Write(t.Context(), "file", io.MultiReader(strings.NewReader("old")))
		}},
		"a tree":    {"POST /files", true, func(t *testing.T, f client.Files) error { return f.Upload(t.Context(), tree, ".") }},
		"a removal": {"/Remove", true, func(t *testing.T, f client.Files) error { return f.Remove(t.Context(), "file") }},
		"a move":    {"/Move", false, func(t *testing.T, f client.Files) error { return f.Move(t.Context(), "file", "moved") }},
	} {
		t.Run(name, func(t *testing.T) {
			d := &detour{trigger: c.trigger}
			sb := createTapped(t, d.tap)
			if err := c.change(t, sb.Files()); c.retried {
				check(t, err)
				sh(t, sb, "printf new > file")
			} else {
				expectError(t, err, client.ErrConnection)
				check(t, sb.Files().Write(t.Context(), "file", strings.NewReader("new")))
			}
			d.deliver(t, sb)
			if got := sh(t, sb, "cat file"); got != "new" {
				t.Errorf("the file holds %q", got)
			}
		})
	}
}
