//go:build linux

package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
)

const (
	// serverHost is on the host's loopback. A sandbox reaches it as it does any other address.
	serverHost    = "127.0.0.2"
	downloadBytes = 256 << 20
	// repeats is how many connections or renames one turn makes, since one is too quick to time.
	repeats = 200
)

// chores are what the benchmark's own binary does, in a sandbox and on the host alike. Each
// runs with one argument, and its time is printed.
var chores = map[string]func(arg string) error{
	"download": func(address string) error { return receive(address, downloadBytes) },
	"connect": func(address string) error {
		for range repeats {
			if err := receive(address, 1); err != nil {
				return err
			}
		}
		return nil
	},
	"rename": func(dir string) error {
		names := [2]string{dir + "/a", dir + "/b"}
		if err := os.WriteFile(names[0], nil, 0o600); err != nil {
			return err
		}
		for i := range repeats {
			if err := os.Rename(names[i%2], names[1-i%2]); err != nil {
				return err
			}
		}
		return nil
	},
}

func doChore(nameAndArg string) error {
	name, arg, _ := strings.Cut(nameAndArg, "=")
	took, err := timed(func() error { return chores[name](arg) })()
	fmt.Print(took)
	return err
}

func receive(address string, want int64) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	// The wrappers keep io.CopyBuffer from choosing a buffer of its own.
	got, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{conn}, make([]byte, min(want, 256<<10)))
	if err == nil && got != want {
		return fmt.Errorf("got %d bytes of %d", got, want)
	}
	return err
}

// serveBytes sends this many bytes on each connection.
func serveBytes(size int) (net.Listener, error) {
	listener, err := net.Listen("tcp", serverHost+":0")
	if err != nil {
		return nil, err
	}
	piece := make([]byte, min(size, 1<<20))
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			for sent := 0; sent < size && err == nil; sent += len(piece) {
				_, err = conn.Write(piece)
			}
			conn.Close()
		}
	}()
	return listener, nil
}

// choreSandbox has the benchmark's own binary as /bench.
func (b *bench) choreSandbox(spec client.Spec) (*client.Sandbox, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	spec.Mounts = []client.Mount{{Source: self, Target: "/bench"}}
	return client.Create(b.ctx, spec)
}

// chore times one in a sandbox, or on the host if sb is nil.
func (b *bench) chore(sb *client.Sandbox, nameAndArg string) contestant {
	return func() (time.Duration, error) {
		run := exec.CommandContext(b.ctx, "/proc/self/exe", "-chore", nameAndArg).Output
		if sb != nil {
			run = sb.Command(b.ctx, "/bench", "-chore", nameAndArg).Output
		}
		said, err := run()
		if err != nil {
			return 0, err
		}
		return time.ParseDuration(string(said))
	}
}

func (b *bench) network() ([]row, error) {
	sb, err := b.choreSandbox(client.Spec{Network: client.Network{Allow: []string{serverHost}}})
	if err != nil {
		return nil, err
	}
	defer sb.Kill(b.ctx)
	measure := func(name string, size int) ([]times, error) {
		listener, err := serveBytes(size)
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		work := name + "=" + listener.Addr().String()
		return b.contest(1, b.chore(sb, work), b.chore(nil, work))
	}
	downloads, err := measure("download", downloadBytes)
	if err != nil {
		return nil, err
	}
	connections, err := measure("connect", 1)
	if err != nil {
		return nil, err
	}
	const onHost, mebibytesSent = "the host's loopback", downloadBytes >> 20
	inside, outside := connections[0].median()/repeats, connections[1].median()/repeats
	return []row{
		{work: "Download 256 MiB into a sandbox, without the proxy", unit: bandwidth, markRatio: 0.5, abx: downloads[0].rate(mebibytesSent), rivalName: onHost, rival: downloads[1].rate(mebibytesSent)},
		{work: "A new connection, to its first byte and close", unit: milliseconds, abx: inside, rivalName: onHost, rival: outside},
		{work: "The same: the time that a sandbox adds", unit: milliseconds, markFigure: 1, abx: inside - outside},
	}, nil
}

// rename shows what it costs that the server looks at each rename in a sandbox on an image.
func (b *bench) rename() ([]row, error) {
	image := b.path("rename-image.tar")
	if err := saveImage(image); err != nil {
		return nil, err
	}
	var contestants []contestant
	for _, spec := range []client.Spec{{Image: image}, {}} {
		sb, err := b.choreSandbox(spec)
		if err != nil {
			return nil, err
		}
		defer sb.Kill(b.ctx)
		contestants = append(contestants, b.chore(sb, "rename=/tmp"))
	}
	t, err := b.contest(1, contestants...)
	if err != nil {
		return nil, err
	}
	return []row{{work: "Rename a file in a sandbox on an image", unit: milliseconds, abx: t[0].median() / repeats, rivalName: "no image", rival: t[1].median() / repeats}}, nil
}
