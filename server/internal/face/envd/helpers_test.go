package envd_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/face/envd"
)

const token = "test-token"

type fixture struct {
	t         testing.TB
	dir, url  string
	header    http.Header // sent with every request
	engine    *process.Engine
	client    *http.Client
	processes envdv1connect.ProcessClient
	files     envdv1connect.FilesystemClient
}

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// serve starts a face whose policy has these endpoint rules, in YAML.
func serve(t testing.TB, rules string, options ...connect.ClientOption) *fixture {
	return serveWithLog(t, rules, 256<<10, options...)
}

func serveWithLog(t testing.TB, rules string, logBytes int64, options ...connect.ClientOption) *fixture {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	document, err := policy.Parse([]byte("endpoints: {" + rules + "}"))
	check(t, err)
	compiled, err := policy.Compile(document, policy.Options{OwnerToken: token})
	check(t, err)
	f := &fixture{t: t, dir: dir, header: http.Header{"X-Access-Token": {token}}}
	f.engine = process.New(process.Options{Env: []string{"HOME=" + dir + "/home", "COLOR=red", "API_KEY=hidden"}, LogBytes: logBytes})
	face := envd.New(envd.Config{Processes: f.engine, Gate: admission.New(admission.Config{
		Policy: compiled, BaseDir: dir, Path: f.engine.Env().Get("PATH"),
	})})
	server := httptest.NewServer(face)
	t.Cleanup(func() {
		f.engine.Close()
		face.Close()
		server.CloseClientConnections()
		server.Close()
	})
	f.url, f.client = server.URL, server.Client()
	f.processes = envdv1connect.NewProcessClient(f, f.url, options...)
	f.files = envdv1connect.NewFilesystemClient(f, f.url, options...)
	return f
}

// Do sends RPCs to E2B's paths.
func (f *fixture) Do(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, "/abx.") {
		r.URL.Path = wire.EnvdPath(r.URL.Path)
	}
	for name, values := range f.header {
		r.Header[name] = values
	}
	return f.client.Do(r)
}

type response struct {
	status int
	header http.Header
	body   string
}

// http takes headers as names and values in turn.
func (f *fixture) http(method, target, body string, headers ...string) response {
	f.t.Helper()
	request, err := http.NewRequest(method, f.url+target, strings.NewReader(body))
	check(f.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply, err := f.Do(request)
	check(f.t, err)
	defer reply.Body.Close()
	data, err := io.ReadAll(reply.Body)
	check(f.t, err)
	return response{reply.StatusCode, reply.Header, string(data)}
}

func (f *fixture) put(query, content string, headers ...string) response {
	f.t.Helper()
	return f.http("POST", "/files?"+query, content, append([]string{"Content-Type", "application/octet-stream"}, headers...)...)
}

func (f *fixture) expect(got response, status int, part string) {
	f.t.Helper()
	if got.status != status || !strings.Contains(got.body, part) {
		f.t.Errorf("got %d %.300q, want %d with %q", got.status, got.body, status, part)
	}
}

func script(id, source string) *envdv1.StartRequest {
	return &envdv1.StartRequest{CommandId: id, Stdin: new(false), Process: &envdv1.ProcessConfig{Cmd: "sh", Args: []string{"-c", source}}}
}

func byID(id string) *envdv1.ProcessSelector {
	return &envdv1.ProcessSelector{Selector: &envdv1.ProcessSelector_CommandId{CommandId: id}}
}

func byPID(pid uint32) *envdv1.ProcessSelector {
	return &envdv1.ProcessSelector{Selector: &envdv1.ProcessSelector_Pid{Pid: pid}}
}

func stdin(data string) *envdv1.ProcessInput {
	return &envdv1.ProcessInput{Input: &envdv1.ProcessInput_Stdin{Stdin: []byte(data)}}
}

// transcript collects a stream of events.
type transcript struct {
	next func() (*envdv1.ProcessEvent, error)
	cut  func()

	start          *envdv1.ProcessEvent_StartEvent
	end            *envdv1.ProcessEvent_EndEvent
	stdout, stderr bytes.Buffer
	offset, gaps   uint64
	keepalives     int
	err            error
}

func follow[M any, P interface {
	*M
	GetEvent() *envdv1.ProcessEvent
}](stream *connect.ServerStreamForClient[M], err error, cut func()) *transcript {
	s := &transcript{cut: cut, err: err, next: func() (*envdv1.ProcessEvent, error) {
		if stream.Receive() {
			return P(stream.Msg()).GetEvent(), nil
		}
		defer stream.Close()
		return nil, stream.Err()
	}}
	return s.until(func() bool { return s.start != nil })
}

func (f *fixture) start(req *envdv1.StartRequest) *transcript {
	ctx, cut := context.WithCancel(f.t.Context())
	stream, err := f.processes.Start(ctx, req)
	return follow(stream, err, cut)
}

func (f *fixture) connect(req *envdv1.ConnectRequest) *transcript {
	ctx, cut := context.WithCancel(f.t.Context())
	stream, err := f.processes.Connect(ctx, req)
	return follow(stream, err, cut)
}

func (s *transcript) until(done func() bool) *transcript {
	for s.err == nil && s.next != nil && !done() {
		var event *envdv1.ProcessEvent
		switch event, s.err = s.next(); {
		case event == nil:
			s.next = nil
			s.cut()
		case event.GetStart() != nil:
			s.start, s.offset = event.GetStart(), event.GetStart().GetOffset()
		case event.GetEnd() != nil:
			s.end = event.GetEnd()
		case event.GetKeepalive() != nil:
			s.keepalives++
		default:
			data := event.GetData()
			s.stdout.Write(data.GetStdout())
			s.stdout.Write(data.GetPty())
			s.stderr.Write(data.GetStderr())
			s.gaps += data.GetOffset() - s.offset
			s.offset = data.GetOffset() + uint64(len(data.GetStdout())+len(data.GetStderr())+len(data.GetPty()))
		}
	}
	return s
}

func (s *transcript) finish() *transcript { return s.until(func() bool { return false }) }

func (s *transcript) await(text string) *transcript {
	return s.until(func() bool { return strings.Contains(s.stdout.String(), text) })
}

func second[T any](_ T, err error) error { return err }

func expectKind(t testing.TB, what string, err, kind error) {
	t.Helper()
	if coded := wire.FromRPCError(err); coded == nil || !errors.Is(coded, kind) {
		t.Errorf("%s gave %v, want %q", what, err, kind)
	}
}
