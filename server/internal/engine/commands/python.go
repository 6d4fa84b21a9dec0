package commands

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

//go:embed worker.py
var workerSource string

//go:embed abx_packages.py
var packagesSource string

// maxWorkerLine is above the worker's own limit on a result.
const maxWorkerLine = 128 << 20

// python runs the functions of one file in one interpreter, so that they share the module's state.
type python struct {
	path      string
	processes *process.Engine
	account   *account.Account
	log       io.Writer

	mu     sync.Mutex
	worker *worker
}

// operation is what a request asks of the worker.
type operation string

const (
	opCommand operation = "command"
	opRoute   operation = "route"
	opNext    operation = "next"  // the next event of a route's stream, or null
	opClose   operation = "close" // forgets a stream
)

// workerRequest and workerReply are the lines of the protocol with worker.py.
type workerRequest struct {
	ID   uint64         `json:"id"`
	Op   operation      `json:"op"`
	Name string         `json:"name"`
	Args map[string]any `json:"args"`
	// Env has the variables that were set since the last request.
	Env map[string]string `json:"env"`
}

type workerReply struct {
	ID     uint64
	Result json.RawMessage
	Error  string
	Type   string // the exception's class, if there was one
	// The first line has these instead.
	File
}

// File is what a Python file asks of the server.
type File struct {
	Commands []*Command
	Routes   []Route
	// Groups are those that it switches.
	Groups map[contract.Group]bool
	// Policy is a policy document, or empty.
	Policy string
}

// LoadPython runs a file, and returns what it registers. What the file prints goes to log.
func LoadPython(path string, processes *process.Engine, who *account.Account, log io.Writer) (File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return File{}, err
	}
	p := &python{path: path, processes: processes, account: who, log: log}
	p.mu.Lock()
	defer p.mu.Unlock()
	loaded, err := p.start()
	if err != nil {
		return File{}, err
	}
	for _, command := range loaded.Commands {
		command.Run = func(ctx context.Context, args map[string]any) ([]byte, error) {
			return p.call(ctx, opCommand, command.Name, args)
		}
	}
	for i := range loaded.Routes {
		loaded.Routes[i].python = p
	}
	return loaded.File, checkRoutes(loaded.Routes)
}

// serverFacts returns what abx_packages.py tells a file about the server.
func serverFacts() string {
	facts, _ := json.Marshal(struct { // Strings and numbers always encode.
		Version             string
		Groups, OptInGroups []contract.Group
		Endpoints           []contract.Endpoint
	}{
		contract.Version, contract.Groups(),
		slices.DeleteFunc(contract.Groups(), func(group contract.Group) bool { return !group.OptIn() }), contract.Endpoints(),
	})
	return string(facts)
}

// start starts a worker and waits until it has loaded the file. The caller holds p.mu.
func (p *python) start() (loaded workerReply, err error) {
	workerIn, requests, err := os.Pipe()
	if err != nil {
		return loaded, err
	}
	defer workerIn.Close()
	replies, workerOut, err := os.Pipe()
	if err != nil {
		requests.Close()
		return loaded, err
	}
	w := &worker{requests: requests, env: p.processes.Env().All(), pending: map[uint64]chan workerReply{}, gone: make(chan struct{})}
	w.process, err = p.processes.Start(process.Spec{
		Kind: tool.Helper, Argv: []string{"python3", "-u", "-c", workerSource, p.path, serverFacts(), packagesSource}, Account: p.account,
		Owned: true, MergeOutput: true, ExtraFiles: []*os.File{workerIn, workerOut},
	})
	workerOut.Close()
	if err != nil {
		requests.Close()
		replies.Close()
		return loaded, err
	}
	first, _ := w.expect()
	go func() {
		defer close(w.gone)
		var both sync.WaitGroup
		both.Go(func() { w.read(replies) })
		both.Go(func() { w.watch(replies, p.log) })
		both.Wait()
	}()
	if loaded, err = w.await(context.Background(), first); err == nil && loaded.Type != "" {
		<-w.gone // Its traceback belongs before the error.
		err = errors.New(loaded.Type + ": " + loaded.Error)
	}
	if err == nil {
		p.worker = w
	}
	return loaded, err
}

// live returns the worker, or a new one if it has died.
func (p *python) live() (*worker, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.worker.process.Running() {
		if _, err := p.start(); err != nil {
			return nil, err
		}
	}
	return p.worker, nil
}

func (p *python) call(ctx context.Context, op operation, name string, args map[string]any) ([]byte, error) {
	var reply workerReply
	w, err := p.live()
	if err == nil {
		answer, id := w.expect()
		defer w.take(id)
		w.send(workerRequest{ID: id, Op: op, Name: name, Args: args}, p.processes.Env())
		reply, err = w.await(ctx, answer)
	}
	if err != nil {
		return nil, contract.ErrCommandFailed.Errorf("the command %s did not finish: %w", name, err)
	}
	if reply.Type != "" {
		failure := contract.ErrCommandFailed.Errorf("%s", reply.Error)
		failure.Type = reply.Type
		return nil, failure
	}
	return reply.Result, nil
}

// worker is a running interpreter.
type worker struct {
	process *process.Process
	gone    chan struct{} // closed when it has exited and all that it wrote has been read

	sending  sync.Mutex
	requests *os.File
	env      map[string]string // as the worker knows it

	mu      sync.Mutex
	next    uint64
	pending map[uint64]chan workerReply
}

// expect makes room for a reply. The first is that of loading.
func (w *worker) expect() (<-chan workerReply, uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	id := w.next
	w.next++
	w.pending[id] = make(chan workerReply, 1)
	return w.pending[id], id
}

func (w *worker) take(id uint64) chan workerReply {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.pending, id)
	return w.pending[id]
}

func (w *worker) send(request workerRequest, env *process.Environment) {
	w.sending.Lock()
	defer w.sending.Unlock()
	request.Env = env.All()
	maps.DeleteFunc(request.Env, func(name, value string) bool {
		known, ok := w.env[name]
		return ok && known == value
	})
	maps.Copy(w.env, request.Env)
	_ = json.NewEncoder(w.requests).Encode(request) // It fails only if the worker has died, which await reports.
}

func (w *worker) await(ctx context.Context, answer <-chan workerReply) (reply workerReply, err error) {
	select {
	case reply = <-answer:
	case <-ctx.Done():
		err = ctx.Err()
	case <-w.gone:
		if len(answer) > 0 {
			return <-answer, nil
		}
		exit, _ := w.process.Exit()
		err = errors.New("python3 ended with " + exit.String())
	}
	return reply, err
}

func (w *worker) read(replies *os.File) {
	lines := bufio.NewScanner(replies)
	lines.Buffer(nil, maxWorkerLine)
	for lines.Scan() {
		var reply workerReply
		if json.Unmarshal(lines.Bytes(), &reply) != nil {
			break
		}
		if answer := w.take(reply.ID); answer != nil {
			answer <- reply
		}
	}
	replies.Close()
	// A worker that is still there leaves at the end of its input.
	w.requests.Close()
}

// watch copies what the worker prints, until it exits.
func (w *worker) watch(replies *os.File, log io.Writer) {
	output := w.process.Claim()
	for {
		chunk, err := output.Next(context.Background())
		if err != nil {
			break
		}
		_, _ = log.Write(chunk.Data) // A log that cannot be written must not stop the commands.
	}
	output.Close()
	w.process.Forget()
	// A child that it forked may still hold the pipe open.
	_ = replies.SetReadDeadline(time.Now().Add(time.Second))
}
