package server_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/agent-sandbox-go/abx/server"
)

// site is a real server on a loopback port, spoken to in raw HTTP.
type site struct {
	t      *testing.T
	url    string
	dir    string
	header http.Header
	client *http.Client
	audit  *lockedBuffer
	stop   func()
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempDir(t testing.TB) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	return dir
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: tempDir(t), header: http.Header{}, client: &http.Client{Transport: &http.Transport{}}, audit: &lockedBuffer{}}
	t.Cleanup(s.client.CloseIdleConnections)
	return s
}

// start serves a policy in which $DIR stands for the base directory.
func start(t *testing.T, policy string, register ...func(*server.Server)) *site {
	t.Helper()
	s := newSite(t)
	if policy == "" {
		policy = "{}"
	}
	srv, err := server.New(server.Options{Policy: []byte(s.expand(policy)), BaseDir: s.dir, Audit: s.audit})
	check(t, err)
	for _, register := range register {
		register(srv)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	s.url = "http://" + listener.Addr().String()
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- srv.Serve(ctx, listener) }()
	s.stop = sync.OnceFunc(func() {
		s.client.CloseIdleConnections()
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(s.stop)
	return s
}

func (s *site) expand(text string) string { return strings.ReplaceAll(text, "$DIR", s.dir) }

// with returns the same site with another header on each request.
func (s *site) with(name, value string) *site {
	other := *s
	other.header = s.header.Clone()
	other.header.Add(name, value)
	return &other
}

// send takes a request as "METHOD /path".
func (s *site) send(request string, body io.Reader) *http.Response {
	s.t.Helper()
	method, path, _ := strings.Cut(s.expand(request), " ")
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, body)
	check(s.t, err)
	r.Header, r.Host = s.header.Clone(), s.header.Get("Host")
	response, err := s.client.Do(r)
	check(s.t, err)
	return response
}

type object = map[string]any

func (s *site) call(request, body string) (int, object) {
	s.t.Helper()
	response := s.send(request, strings.NewReader(s.expand(body)))
	defer response.Body.Close()
	var reply object
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		s.t.Fatalf("%s: status %d: %v", request, response.StatusCode, err)
	}
	return response.StatusCode, reply
}

// want checks a reply's status, and that it has at least the members of want.
func (s *site) want(request, body string, status int, want string) object {
	s.t.Helper()
	got, reply := s.call(request, body)
	var wanted any
	check(s.t, json.Unmarshal([]byte(s.expand(want)), &wanted))
	if got != status || !covers(reply, wanted) {
		encoded, _ := json.Marshal(reply)
		s.t.Errorf("%s %.200s\n got %d %.2000s\nwant %d %s", request, body, got, encoded, status, want)
	}
	return reply
}

// covers reports whether got equals want, but for members of objects that want leaves out.
func covers(got, want any) bool {
	switch want := want.(type) {
	case object:
		got, ok := got.(object)
		for key, value := range want {
			member, present := got[key]
			ok = ok && present && covers(member, value)
		}
		return ok
	case []any:
		got, ok := got.([]any)
		ok = ok && len(got) == len(want)
		for i := 0; ok && i < len(want); i++ {
			ok = covers(got[i], want[i])
		}
		return ok
	}
	return reflect.DeepEqual(got, want)
}

func (s *site) text(request, body string) string {
	s.t.Helper()
	response := s.send(request, strings.NewReader(s.expand(body)))
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(s.t, err)
	return string(text)
}

func (s *site) write(name, content string) {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	check(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(s.t, os.WriteFile(path, []byte(content), 0o644))
}

func (s *site) link(name, target string) {
	s.t.Helper()
	check(s.t, os.Symlink(target, filepath.Join(s.dir, name)))
}

// read returns a file's content, or "missing".
func (s *site) read(name string) string {
	content, err := os.ReadFile(filepath.Join(s.dir, name))
	if err != nil {
		return "missing"
	}
	return string(content)
}

func quote(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded)
}

// script is the body of a request that runs a shell script, with any further members.
func script(source string, members ...string) string {
	command := "sh -c '" + strings.ReplaceAll(source, "'", `'\''`) + "'"
	return "{" + strings.Join(append(members, `"command":`+quote(command)), ",") + "}"
}

func alive(pid any) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%s/stat", digits(pid)))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func digits(number any) string {
	if float, ok := number.(float64); ok {
		return fmt.Sprintf("%.0f", float)
	}
	return strings.TrimSpace(fmt.Sprint(number))
}
