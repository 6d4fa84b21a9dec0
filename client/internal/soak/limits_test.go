//go:build linux && !race

package soak

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// endless repeats its text for ever.
type endless struct {
	text string
	at   int
}

func repeating(text string) io.Reader {
	return &endless{text: strings.Repeat(text, 1+(64<<10)/len(text))}
}

func (e *endless) Read(to []byte) (int, error) {
	n := copy(to, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func followedBy(head string, tail io.Reader) io.Reader {
	return io.MultiReader(strings.NewReader(head), tail)
}

func (s *server) dial() net.Conn {
	conn := must(net.Dial("tcp", s.daemon.Address))
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

// answer sends a request, which need never end, and returns the status and the body of the reply.
func (s *server) answer(request io.Reader) string {
	conn := s.dial()
	defer conn.Close()
	if endless, ok := request.(io.Closer); ok {
		defer endless.Close()
	}
	check(s.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	go func() { _, _ = io.Copy(conn, request) }()
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(s.t, err)
	body, _ := io.ReadAll(io.LimitReader(reply.Body, 4096))
	return reply.Status + " " + string(body)
}

// post is a request with a body of any length.
func post(path string, body io.Reader, header ...string) io.Reader {
	request := must(http.NewRequest(http.MethodPost, "http://localhost"+path, body))
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	out, in := io.Pipe()
	go func() { in.CloseWithError(request.Write(in)) }()
	return out
}

// refusal demands that the server says these words, and that it still works afterwards.
func (s *server) refusal(name string, most time.Duration, attempt func() string, words ...string) {
	s.t.Helper()
	began := time.Now()
	said := attempt()
	took := time.Since(began)
	for _, word := range words {
		if !strings.Contains(said, word) {
			s.t.Errorf("%s: %q does not say %q", name, said, word)
		}
	}
	settle(s.t, func() error { return echo(s.t.Context(), s.Sandbox, 1) })
	s.t.Logf("%s: refused in %v, at a peak of %.0f MiB", name, took.Round(time.Millisecond), s.mib("VmHWM"))
	if *full && took > most {
		s.t.Errorf("%s: want a refusal within %v", name, most)
	}
}

const (
	quickly     = 2 * time.Second
	contentType = "Content-Type"
	statRPC     = "/filesystem.Filesystem/Stat"
)

func TestSizeLimits(t *testing.T) {
	var bomb bytes.Buffer
	zipper := gzip.NewWriter(&bomb)
	must(zipper.Write(make([]byte, 1<<20)))
	check(t, zipper.Close())
	nested := strings.Repeat("[", 4<<20) + strings.Repeat("]", 4<<20)
	text := func(s string) io.Reader { return strings.NewReader(s) }
	for _, c := range []struct {
		name    string
		request io.Reader
		words   []string
	}{
		{"REST body", post("/shell", followedBy(`{"command":"`, repeating("a"))), []string{"413", "10485760"}},
		{"RPC message", post(statRPC, repeating("a"), contentType, "application/proto"), []string{"resource_exhausted", "16777216"}},
		{
			"stream's message", post("/process.Process/Start", followedBy(string(binary.BigEndian.AppendUint32([]byte{0}, 1<<32-1)), repeating("a")), contentType, "application/connect+proto"),
			[]string{"resource_exhausted", "4194304", "not read"},
		},
		{
			"compressed message", post(statRPC, text(strings.Repeat(bomb.String(), 10<<10)), contentType, "application/proto", "Content-Encoding", "gzip"),
			[]string{"resource_exhausted", "16777216", "not read"},
		},
		{"native RPC message", post("/abx.v1.ProcessService/Shell", repeating("a"), contentType, "application/proto"), []string{"resource_exhausted"}},
		{"headers", followedBy("GET /health HTTP/1.1\r\n", repeating("A: b\r\n")), []string{"431"}},
		{"REST nesting", post("/shell", text(`{"command":"true","x":`+nested+`}`)), []string{"400", "depth"}},
		{"RPC nesting", post(statRPC, text(`{"x":`+nested+`}`), contentType, "application/json"), []string{"400", "depth"}},
		{"path nesting", post(statRPC, text(`{"path":"`+strings.Repeat("a/", 4<<20)+`"}`), contentType, "application/json"), []string{"400", "4096"}},
		{"words", post("/shell", text(`{"command":"`+strings.Repeat("a ", 4<<20)+`"}`)), []string{"400", "256 words"}},
		{"arguments", post("/process.Process/Start", text(frame("\x0a"+length(2*2_000_000+6)+"\x0a\x04true"+strings.Repeat("\x12\x00", 2_000_000))), contentType, "application/connect+proto"), []string{"500000 arguments"}},
		{
			"parts of a form", post("/files", repeating("--b\r\nContent-Disposition: form-data; name=x\r\n\r\n\r\n"), contentType, "multipart/form-data; boundary=b"),
			[]string{"413", "100000"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newServer(t, t.TempDir())
			s.refusal(c.name, quickly, func() string { return s.answer(c.request) }, c.words...)
		})
	}
}

func length(n int) string { return string(binary.AppendUvarint(nil, uint64(n))) }

// frame wraps a message of a Connect stream.
func frame(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

// The reply to this is 192 MiB of escapes.
func TestOutputLimit(t *testing.T) {
	s := newServer(t, t.TempDir())
	s.refusal("output of /shell", 5*time.Second, func() string {
		reply := must(http.Post(s.daemon.URL()+"/shell", "application/json",
			strings.NewReader(`{"command":"sh -c 'head -c 20000000 /dev/zero; head -c 20000000 /dev/zero >&2'"}`)))
		defer reply.Body.Close()
		must(io.CopyN(io.Discard, reply.Body, 192<<20))
		return string(must(io.ReadAll(reply.Body)))
	}, `"truncated":true`)
}

func TestEntryLimits(t *testing.T) {
	if !*full {
		t.Skip("these limits are reached only by make soak")
	}
	s := newServer(t, smallDisk(t, "size=1m,nr_inodes=300000"))
	for n := range 250_001 {
		check(t, os.WriteFile(filepath.Join(s.dir, fmt.Sprint(n)), nil, 0o644))
	}
	s.refusal("listing", 10*time.Second, func() string {
		_, err := s.Files().List(t.Context(), ".")
		return fmt.Sprint(err)
	}, "250000")
	s = newServer(t, t.TempDir())
	var entry bytes.Buffer
	check(t, tar.NewWriter(&entry).WriteHeader(&tar.Header{Name: "./", Typeflag: tar.TypeDir}))
	s.refusal("archive", 30*time.Second, func() string { return s.answer(post("/files?archive=tar&path=tree", repeating(entry.String()))) }, "413", "2000000")
}

func TestProcessLimits(t *testing.T) {
	t.Parallel() // with the wait for slow headers
	s, ctx := newServer(t, t.TempDir()), t.Context()
	background := func(int) error {
		_, err := s.Server().ProcessStart(ctx, &abxv1.ProcessStartRequest{Command: "sleep 600"})
		return err
	}
	together(t, 100, background)
	s.refusal("background processes", quickly, func() string { return fmt.Sprint(background(0)) }, "100 processes")
	if !*full {
		return
	}
	last := s.Command(ctx, "sleep", "600")
	check(t, last.Start())
	detach := func(int) error { return s.Command(ctx, "sleep", "600").Detach() }
	together(t, 4096-101, detach)
	s.refusal("commands", quickly, func() string {
		defer func() { check(t, errors.Join(last.Signal(os.Kill), expect(last.Wait(), client.ErrExitStatus))) }()
		return fmt.Sprint(detach(0))
	}, "4096 processes")
}

func TestConnectionLimits(t *testing.T) {
	if !*full {
		t.Skip("these limits are reached only by make soak")
	}
	t.Parallel()
	s := newServer(t, t.TempDir())
	fresh := s.descriptors()
	slow := make([]net.Conn, 8192)
	for i := range slow {
		slow[i] = s.dial()
		must(io.WriteString(slow[i], "GET /health HTTP/1.1\r\nHost: localhost\r\n"))
	}
	began := time.Now()
	said := s.answer(strings.NewReader("GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	if took := time.Since(began); !strings.Contains(said, "429") || !strings.Contains(said, "8192 connections") || took > quickly {
		t.Errorf("one connection more got %q, after %v", said, took)
	}
	s.refusal("slow headers", 25*time.Second, func() string {
		for _, conn := range slow {
			check(t, conn.SetReadDeadline(began.Add(time.Minute)))
			must(io.ReadAll(conn))
		}
		settle(t, func() error { return s.holdsAtMost(fresh) })
		return ""
	})
}
