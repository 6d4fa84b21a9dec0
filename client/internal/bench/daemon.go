//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"sync"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// daemon is a server that speaks envd's protocol, and the one lean client that all of them get.
type daemon struct {
	ctx     context.Context
	url     string
	http    *http.Transport
	process *testbed.Daemon // nil if someone else started it
}

func newDaemon(ctx context.Context, url string) *daemon {
	return &daemon{ctx: ctx, url: url, http: &http.Transport{MaxIdleConnsPerHost: 2 * clients, DisableCompression: true}}
}

func (b *bench) abxCommand() []string {
	return []string{b.path("abx-server"), "--port", "{port}", "--pty-port", "-1", "--base-dir", b.dir}
}

func (b *bench) launch(argv []string) (*daemon, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "ABX_SERVER_ENABLED_GROUPS=dev_tools,browser")
	process, err := testbed.StartDaemon(cmd)
	if err != nil {
		return nil, err
	}
	d := newDaemon(b.ctx, process.URL())
	d.process = process
	return d, nil
}

func (d *daemon) stop() {
	d.http.CloseIdleConnections()
	d.process.Stop()
}

// send returns the body of a reply that says OK.
func (d *daemon) send(method, path, contentType string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(d.ctx, method, d.url+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	if file, ok := body.(*os.File); ok {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		request.ContentLength = info.Size()
	}
	reply, err := d.http.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK {
		defer reply.Body.Close()
		said, _ := io.ReadAll(io.LimitReader(reply.Body, 1000))
		return nil, fmt.Errorf("%s%s: %s: %s", d.url, path, reply.Status, said)
	}
	return reply.Body, nil
}

func (d *daemon) post(path, contentType string, body io.Reader) ([]byte, error) {
	reply, err := d.send(http.MethodPost, path, contentType, body)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	return io.ReadAll(reply)
}

func (d *daemon) shellTrue() error {
	reply, err := d.post("/shell", "application/json", bytes.NewReader([]byte(`{"command":"true"}`)))
	if err != nil {
		return err
	}
	var result struct {
		ExitCode *int `json:"exit_code"`
	}
	if json.Unmarshal(reply, &result) != nil || result.ExitCode == nil || *result.ExitCode != 0 {
		return fmt.Errorf("/shell answered %s", reply)
	}
	return nil
}

func filesPath(path string) string { return wire.FilesPath + "?path=" + url.QueryEscape(path) }

func (d *daemon) upload(path string, content io.Reader) error {
	_, err := d.post(filesPath(path), "application/octet-stream", content)
	return err
}

func (d *daemon) download(path string, want digest) error {
	reply, err := d.send(http.MethodGet, filesPath(path), "", nil)
	if err != nil {
		return err
	}
	defer reply.Close()
	return want.expectFrom(reply)
}

// digest is a writer that notices a byte that is lost, repeated or changed.
type digest struct {
	size int64
	sum  uint32
}

func (d *digest) Write(data []byte) (int, error) {
	d.size, d.sum = d.size+int64(len(data)), crc32.Update(d.sum, crc32.IEEETable, data)
	return len(data), nil
}

func (d *digest) expect(got digest) error {
	if got != *d {
		return fmt.Errorf("got %d bytes with the checksum %x, and not %d with %x", got.size, got.sum, d.size, d.sum)
	}
	return nil
}

var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func copyBuffered(to io.Writer, from io.Reader) error {
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer[:])
	return err
}

func (d *digest) expectFrom(r io.Reader) error {
	var got digest
	if err := copyBuffered(&got, r); err != nil {
		return err
	}
	return d.expect(got)
}
