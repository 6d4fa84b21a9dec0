package epp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// MaxMessageBytes bounds one line, in either direction.
	MaxMessageBytes = 8 << 20
	// maxUnwantedBytes bounds what a plugin may send in a row that nobody has asked for.
	maxUnwantedBytes = 16 << 20
	keptLogBytes     = 64 << 10
)

// process is one run of a plugin.
type process struct {
	config *Config
	cmd    *exec.Cmd
	input  io.WriteCloser
	log    tail
	// outbox takes whole lines, so that a plugin which does not read holds up no caller past its time.
	outbox chan []byte

	failed context.Context
	fail   context.CancelCauseFunc

	mu       sync.Mutex
	lastID   int64
	waiting  map[int64]chan message
	streams  map[ProcessID]*Stream
	opening  int // calls whose stream may begin before their answer names it
	unwanted int
}

type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  *Error          `json:"error"`
}

func startProcess(cmd *exec.Cmd, config *Config) (*process, error) {
	p := &process{config: config, cmd: cmd, outbox: make(chan []byte), waiting: map[int64]chan message{}, streams: map[ProcessID]*Stream{}}
	output, lines := io.Pipe()
	// A child that the plugin leaves behind may hold its output open.
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = lines, &p.log, time.Second
	startOwnGroup(cmd)
	var err error
	if p.input, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, contract.ErrPluginProcess.Errorf("start the plugin %s: %w", config.ID, err).Suggest("Install what its manifest's [runtime] names.")
	}
	var report context.CancelCauseFunc
	p.failed, report = context.WithCancelCause(context.Background())
	// The kill comes before any caller hears of the failure, since that caller's program may exit at once.
	var ending sync.Once
	p.fail = func(cause error) {
		ending.Do(func() {
			killGroup(cmd)
			report(cause)
		})
		report(cause)
	}
	go func() {
		_ = cmd.Wait()       // the state says it all
		ending.Do(func() {}) // its number may now be another's
		lines.Close()
	}()
	go p.write()
	go func() {
		p.fail(p.read(output))
		output.Close()
	}()
	return p, nil
}

func (p *process) failure() error { return context.Cause(p.failed) }

func (p *process) write() {
	for {
		select {
		case line := <-p.outbox:
			_, _ = p.input.Write(line) // if the plugin has gone, read says why
		case <-p.failed.Done():
			return
		}
	}
}

// read returns why the plugin can be used no longer.
func (p *process) read(output io.Reader) error {
	id, lines := p.config.ID, bufio.NewScanner(output)
	lines.Buffer(nil, MaxMessageBytes)
	for lines.Scan() {
		var m message
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) > 0 && (line[0] != '{' || json.Unmarshal(line, &m) != nil) {
			return contract.ErrPluginProtocol.Errorf("the plugin %s wrote a line that is not JSON-RPC: %.200s", id, p.clean(string(line))).
				Suggest("A plugin must write its logs to standard error.")
		}
		if err := p.deliver(m, len(line)+64); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return contract.ErrPluginProtocol.Errorf("the plugin %s wrote a line of more than %d MiB", id, MaxMessageBytes>>20)
	}
	said := []rune(p.clean(p.log.String()))
	return contract.ErrPluginProcess.Errorf("the plugin %s has ended (%v): %s", id, p.cmd.ProcessState, string(said[max(0, len(said)-1000):]))
}

// deliver fails if the message is malformed, or the plugin is flooding.
func (p *process) deliver(m message, size int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var id int64
	_ = json.Unmarshal(m.ID, &id) // an id of another form is none of ours
	if answer := p.waiting[id]; answer != nil && m.Method == "" {
		delete(p.waiting, id)
		answer <- m
		p.unwanted = 0
	} else if isWanted, err := p.notify(m, size); err != nil {
		return err
	} else if isWanted {
		p.unwanted = 0
	} else {
		p.unwanted += size
	}
	if p.unwanted > maxUnwantedBytes {
		return contract.ErrPluginProtocol.Errorf("the plugin %s has sent more than %d MiB that nothing asked for", p.config.ID, maxUnwantedBytes>>20)
	}
	return nil
}

type outgoing struct {
	Version string `json:"jsonrpc"`
	ID      int64  `json:"id,omitempty"`
	Method  string `json:"method"`
	Params  any    `json:"params"`
}

// call also returns the id by which the request can be cancelled.
func (p *process) call(ctx context.Context, request Request, timeout time.Duration) (id int64, err error) {
	answer := make(chan message, 1)
	p.mu.Lock()
	p.lastID++
	id, p.waiting[p.lastID] = p.lastID, answer
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.waiting, id)
	}()
	line, err := json.Marshal(outgoing{"2.0", id, request.Method, request.Params})
	if err != nil || len(line) >= MaxMessageBytes {
		return id, contract.ErrPayloadTooLarge.Errorf("the plugin %s takes at most %d MiB in one call, base64 included", p.config.ID, MaxMessageBytes>>20)
	}
	late := time.AfterFunc(timeout, func() {
		p.fail(contract.ErrPluginTimeout.Errorf("the plugin %s has not answered %s within %v", p.config.ID, request.Method, timeout))
	})
	defer late.Stop()
	line = append(line, '\n')
	for outbox := p.outbox; ; {
		select {
		case outbox <- line:
			outbox = nil
		case m := <-answer:
			return id, p.decode(m, request)
		case <-p.failed.Done():
			if len(answer) > 0 { // its last words
				continue
			}
			return id, p.failure()
		case <-ctx.Done():
			go p.cancel(id)
			return id, contract.AsError(ctx.Err())
		}
	}
}

func (p *process) decode(m message, request Request) error {
	if m.Error != nil {
		m.Error.Message, m.Error.Data.Suggestion = p.clean(m.Error.Message), p.clean(m.Error.Data.Suggestion)
		return m.Error.coded(p.config.ID, request.Method)
	}
	if request.Result == nil {
		return nil
	}
	if err := json.Unmarshal(m.Result, request.Result); err != nil {
		return contract.ErrPluginProtocol.Errorf("the answer of the plugin %s to %s is malformed: %.300s", p.config.ID, request.Method, p.clean(err.Error()))
	}
	return nil
}

func (p *process) cancel(id int64) {
	line, _ := json.Marshal(outgoing{Version: "2.0", Method: "$/cancel", Params: map[string]int64{"id": id}}) // numbers and plain words cannot fail
	select {
	case p.outbox <- append(line, '\n'):
	case <-p.failed.Done():
	}
}

func (p *process) shutDown() {
	_, _ = p.call(context.Background(), Request{Method: "shutdown", Params: struct{}{}}, graceTime) // it ends either way
	p.input.Close()
	select {
	case <-p.failed.Done():
	case <-time.After(graceTime):
		p.fail(errors.New("it was idle"))
	}
}

// tail keeps the last of what is written to it.
type tail struct{ kept []byte }

func (t *tail) Write(data []byte) (int, error) {
	if t.kept = append(t.kept, data...); len(t.kept) > 2*keptLogBytes {
		t.kept = append(t.kept[:0], t.kept[len(t.kept)-keptLogBytes:]...)
	}
	return len(data), nil
}

func (t *tail) String() string { return string(t.kept) }
