package clienttest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing/fstest"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// machine is one fake sandbox: a server of the real protocols, reached through pipes in memory.
type machine struct {
	fake    *Fake
	info    provider.Info
	spec    provider.Spec
	workdir string
	life    context.Context
	stop    context.CancelFunc
	expiry  *time.Timer
	conns   chan net.Conn
	// original is the files at the start.
	original fstest.MapFS

	mu           sync.Mutex
	changed      sync.Cond
	files        fstest.MapFS // by absolute path, less the first slash
	events       []fileEvent
	processes    []*process
	paused       bool
	record       []provider.Event
	contexts     []codeContext
	contextsMade int
}

func newMachine(f *Fake, spec provider.Spec, files fstest.MapFS) (*machine, error) {
	m := &machine{fake: f, spec: spec, workdir: cmp.Or(spec.Workdir, "/home/user"), conns: make(chan net.Conn), files: fstest.MapFS{}}
	m.changed.L = &m.mu
	m.info = provider.Info{
		State: provider.StateRunning, Template: spec.Template, Image: spec.Image, Metadata: spec.Metadata,
		Resources: spec.Resources, CreatedAt: time.Now(), Deadline: time.Now().Add(spec.Lifetime), Lifecycle: spec.Lifecycle,
	}
	if files != nil {
		maps.Copy(m.files, files)
		m.put(m.workdir, fs.ModeDir|0o755, nil)
	} else if err := m.seed(f.seed); err != nil {
		return nil, err
	}
	m.original = maps.Clone(m.files)
	m.life, m.stop = context.WithCancel(context.Background())
	m.note(provider.Event{Kind: provider.EventCreated, Message: "the sandbox was created"})
	f.mu.Lock()
	m.expiry = time.AfterFunc(spec.Lifetime, m.reachDeadline)
	f.mu.Unlock()

	mux := http.NewServeMux()
	mountRPC := func(prefix string, handler http.Handler) {
		mux.HandleFunc(wire.EnvdPath(prefix), func(w http.ResponseWriter, r *http.Request) {
			r.URL.Path = prefix + path.Base(r.URL.Path)
			handler.ServeHTTP(w, r)
		})
	}
	mountRPC(envdv1connect.NewProcessHandler(processService{machine: m}))
	mountRPC(envdv1connect.NewFilesystemHandler(fileService{machine: m}))
	mux.HandleFunc(wire.FilesPath, m.serveContent)
	mux.HandleFunc(wire.ExecutePath, m.serveCell)
	m.routeContexts(mux)
	call, _ := contract.LookupEndpoint(contract.EndpointRunCommand)
	mux.HandleFunc(call.Path, m.serveCall)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if spec.Lifecycle.ResumeOnUse {
			f.mu.Lock()
			m.setState(provider.StateRunning)
			f.mu.Unlock()
		}
		// Kill returns before the connections are closed. After a cut the client asks the provider why.
		if m.life.Err() != nil || m.isPaused() {
			panic(http.ErrAbortHandler)
		}
		mux.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(m) }() // it ends with the machine
	context.AfterFunc(m.life, func() {
		m.expiry.Stop()
		server.Close()
	})
	return m, nil
}

func (m *machine) handle() *provider.Handle {
	return &provider.Handle{Info: m.info, Server: provider.Route{URL: "http://fake", Dial: func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		select {
		case m.conns <- far:
			return near, nil
		case <-m.life.Done():
			return nil, net.ErrClosed
		}
	}}}
}

// setState pauses or resumes the machine. The caller holds the fake's lock.
func (m *machine) setState(state provider.State) {
	if lifecycle := m.spec.Lifecycle; lifecycle.PauseAtDeadline && state != m.info.State {
		if state == provider.StatePaused {
			m.setLifetime(cmp.Or(lifecycle.KeepPaused, provider.Forever))
		} else {
			m.setLifetime(m.spec.Lifetime)
		}
	}
	m.info.State = state
	m.update(func() { m.paused = state == provider.StatePaused })
}

// setLifetime needs the fake's lock.
func (m *machine) setLifetime(lifetime time.Duration) {
	m.info.Deadline = time.Now().Add(lifetime)
	m.expiry.Reset(lifetime)
}

func (m *machine) reachDeadline() {
	m.fake.mu.Lock()
	defer m.fake.mu.Unlock()
	if m.spec.Lifecycle.PauseAtDeadline && m.info.State == provider.StateRunning {
		m.setState(provider.StatePaused)
	} else {
		m.end("it reached its deadline")
	}
}

func (m *machine) isPaused() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.paused
}

// Accept, Close and Addr make a machine its own net.Listener.
func (m *machine) Accept() (net.Conn, error) {
	select {
	case conn := <-m.conns:
		return conn, nil
	case <-m.life.Done():
		return nil, net.ErrClosed
	}
}

func (m *machine) Close() error   { return nil }
func (m *machine) Addr() net.Addr { return &net.UnixAddr{Name: "fake"} }

// update changes the machine under its lock, and wakes whoever waits on it.
func (m *machine) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.changed.Broadcast()
}

// await waits until ready, which runs under the lock, is true.
func (m *machine) await(ctx context.Context, ready func() bool) error {
	defer context.AfterFunc(ctx, func() { m.update(func() {}) })()
	m.mu.Lock()
	defer m.mu.Unlock()
	for !ready() {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		m.changed.Wait()
	}
	return nil
}

func (m *machine) serveCall(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	args, _ := io.ReadAll(r.Body) // a cut request has no reader for its reply either
	var result any
	err := m.fake.record(OpCall, name)
	if play, found := find(m.fake, &m.fake.named, name); err == nil && !found {
		err = contract.ErrCommandNotFound.Errorf("the fake has no script for the named command %q", name)
	} else if err == nil {
		result, err = play(args)
	}
	if err != nil {
		status, body := wire.MarshalError(contract.EndpointRunCommand, err)
		w.WriteHeader(status)
		_, _ = w.Write(body)
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"result": result})
}

func (m *machine) serveCell(w http.ResponseWriter, r *http.Request) {
	var request envdv1.ExecuteRequest
	body, _ := io.ReadAll(r.Body)
	err := cmp.Or(protojson.Unmarshal(body, &request), m.fake.record(OpCode, request.GetCode()), m.enterContext(&request))
	run, found := find(m.fake, &m.fake.cells, request.GetCode())
	if err == nil && !found {
		err = contract.ErrCodeExecution.Errorf("the fake has no script for the cell %q", request.GetCode())
	}
	if err != nil {
		refuseCode(w, err)
		return
	}
	ended := m.noteStart(provider.EventCell, rand.Text(), languageName(request.GetLanguage())+": "+request.GetCode())
	if run.Error != nil {
		ended(1)
	} else {
		ended(0)
	}
	events := []*envdv1.ExecuteEvent{
		{Type: wire.EventCount, ExecutionCount: int32(run.Count), Restarted: run.Restarted},
		{Type: wire.EventStdout, Raw: run.Stdout}, {Type: wire.EventStderr, Raw: run.Stderr},
	}
	for _, shown := range run.Results {
		event := &envdv1.ExecuteEvent{}
		free, _ := json.Marshal(map[string]json.RawMessage{"json": shown.JSON, "data": shown.Data, "extra": shown.Extra})
		_ = protojson.Unmarshal([]byte(strings.Replace(string(free), `,"json":null`, "", 1)), event) // what is no JSON is left out
		event.Type, event.IsMainResult, event.Text = wire.EventResult, &shown.Main, &shown.Text
		event.Html, event.Markdown, event.Svg, event.Latex, event.Javascript = shown.HTML, shown.Markdown, shown.SVG, shown.LaTeX, shown.JavaScript
		event.Png, event.Jpeg, event.Pdf = shown.PNG, shown.JPEG, shown.PDF
		events = append(events, event)
	}
	if raised := run.Error; raised != nil {
		events = append(events, &envdv1.ExecuteEvent{Type: wire.EventError, Name: &raised.Name, Value: &raised.Value, Traceback: &raised.Traceback})
	}
	for _, event := range append(events, &envdv1.ExecuteEvent{Type: wire.EventEnd}) {
		line, _ := protojson.MarshalOptions{UseProtoNames: true}.Marshal(event)
		_, _ = w.Write(append(line, '\n'))
	}
}
