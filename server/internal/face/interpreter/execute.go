package interpreter

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
	"github.com/agent-sandbox-go/abx/server/internal/face/envd"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

func (f *Face) choose(call *admission.Call, req *envdv1.ExecuteRequest) (*code.Context, error) {
	if req.GetContextId() == "" {
		f.addDefaults(call)
		spec, err := f.spec(call, req.GetLanguage(), "")
		if err != nil {
			return nil, err
		}
		return f.Code.Default(spec), nil
	}
	if req.GetLanguage() != "" {
		return nil, contract.ErrInvalidArgument.Errorf("only one of context_id and language can be given")
	}
	return f.find(call, req.GetContextId())
}

func (f *Face) execute(w http.ResponseWriter, r *http.Request, call *admission.Call) error {
	var req envdv1.ExecuteRequest
	if err := decode(w, r, call, &req); err != nil {
		return err
	}
	c, err := f.choose(call, &req)
	if err == nil {
		err = call.Env(req.GetEnvVars())
	}
	if err != nil {
		return err
	}

	ctx, interrupt := context.WithCancelCause(r.Context())
	defer interrupt(nil)
	if seconds := call.PolicySeconds(); seconds > 0 {
		late := code.LimitError{Name: "TimeoutError", Message: fmt.Sprintf("the cell passed the policy's limit of %v s", seconds)}
		defer time.AfterFunc(call.PolicyTimeout(), func() { interrupt(late) }).Stop()
	}
	if limit := envd.Milliseconds(req.GetTimeoutMs()); limit > 0 {
		late := code.LimitError{Name: "TimeoutError", Message: fmt.Sprintf("the cell passed its caller's limit of %v", limit)}
		defer time.AfterFunc(limit, func() { interrupt(late) }).Stop()
	}
	out := newStream(w, f.Keepalive)
	most, total := int(call.PolicyLimit(limits.MaxOutputBytes)), 0
	cell := code.Cell{Source: req.GetCode(), Env: req.GetEnvVars(), CallerLimit: envd.Milliseconds(req.GetTimeoutMs())}
	err = c.Run(ctx, cell, func(event *envdv1.ExecuteEvent) {
		if most > 0 && event.GetType() != wire.EventCount {
			if total += outputSize(event); total > most {
				interrupt(code.LimitError{Name: "OutputLimitError", Message: fmt.Sprintf("the cell's output passed the policy's limit of %d bytes", most)})
				return
			}
		}
		out.send(event)
	})

	if passed, ok := errors.AsType[code.LimitError](context.Cause(ctx)); ok {
		out.send(code.ErrorEvent(passed.Name, passed.Message))
	} else if err != nil {
		if !out.abandon() {
			return err
		}
		out.send(code.ErrorEvent("InterpreterError", contract.AsError(err).Message))
	}
	call.Finish(err)
	out.end()
	return nil
}

func outputSize(event *envdv1.ExecuteEvent) int {
	if event.GetType() == wire.EventStdout || event.GetType() == wire.EventStderr {
		return len(event.GetText())
	}
	return proto.Size(event)
}

// flushDelay lets the events of a quick cell go out together.
const flushDelay = 2 * time.Millisecond

// stream writes events, one a line. The reply begins with the first event or keepalive.
type stream struct {
	w         http.ResponseWriter
	keepalive time.Duration

	mu                  sync.Mutex
	timer               *time.Timer
	begun, dirty, ended bool
	encoded, line       []byte
}

func newStream(w http.ResponseWriter, keepalive time.Duration) *stream {
	s := &stream{w: w, keepalive: keepalive}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(keepalive, s.tick)
	return s
}

func (s *stream) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return
	}
	if !s.dirty {
		s.write(&envdv1.ExecuteEvent{Type: wire.EventKeepalive})
	}
	_ = http.NewResponseController(s.w).Flush()
	s.dirty = false
	s.timer.Reset(s.keepalive)
}

func (s *stream) send(event *envdv1.ExecuteEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write(event)
	if !s.dirty {
		s.dirty = true
		s.timer.Reset(flushDelay)
	}
}

// write ignores a broken connection, which also ends the request's context.
func (s *stream) write(event *envdv1.ExecuteEvent) {
	if !s.begun {
		s.begun = true
		s.w.Header().Set("Content-Type", "application/x-ndjson")
	}
	// As a Struct, a table would lose the order of its columns.
	table := event.GetDataText()
	if table != "" {
		event.Data, event.DataText = nil, ""
	}
	s.encoded, _ = protojson.MarshalOptions{UseProtoNames: true}.MarshalAppend(s.encoded[:0], event)
	if table != "" && len(s.encoded) > 0 {
		s.encoded = fmt.Appendf(s.encoded[:len(s.encoded)-1], `,"data":%s}`, table)
	}
	s.line = append(appendASCII(s.line[:0], s.encoded), '\n')
	_, _ = s.w.Write(s.line)
}

// abandon gives up a stream that has not begun, and reports whether it has.
func (s *stream) abandon() (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.begun {
		s.ended = true
		s.timer.Stop()
	}
	return s.begun
}

func (s *stream) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write(&envdv1.ExecuteEvent{Type: wire.EventEnd})
	s.ended = true
	s.timer.Stop()
}

// appendASCII escapes all else in JSON text, because E2B's client decodes each
// network chunk on its own and would corrupt a character that is split across two.
func appendASCII(to, json []byte) []byte {
	const hex = "0123456789abcdef"
	for len(json) > 0 {
		plain := 0
		for plain < len(json) && json[plain] < utf8.RuneSelf {
			plain++
		}
		if to, json = append(to, json[:plain]...), json[plain:]; len(json) == 0 {
			break
		}
		r, size := utf8.DecodeRune(json)
		for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
			to = append(to, '\\', 'u', hex[unit>>12], hex[unit>>8&15], hex[unit>>4&15], hex[unit&15])
		}
		json = json[size:]
	}
	return to
}
