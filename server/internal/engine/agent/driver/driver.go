// Package driver runs one turn of a coding agent's program, and reports what it does in
// terms that are the same for all of them. It speaks the Agent Client Protocol, and
// the protocol of `codex app-server`.
//
// Each turn has a process of its own, which picks the conversation up from the agent's
// own files. So an idle session costs nothing, and a new secret applies at once.
package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

const (
	// cancelGrace is how long an agent has to note a cancel in its history before it is killed.
	cancelGrace = 2 * time.Second
	// exitGrace is how long it has to exit after the end of its input.
	exitGrace = 5 * time.Second
)

// Request is a turn.
type Request struct {
	Runtime *Runtime
	Dir     string
	Env     map[string]string
	// Conversation is the agent's id of what to go on with. Empty starts one.
	Conversation string
	// Recap retells the earlier turns, for an agent that cannot go on with them.
	Recap func() string

	Prompt       string
	Instructions string
	// Briefed says that the conversation has these instructions already.
	Briefed       bool
	Model, Effort string
	Servers       []Server
	// Compact shortens the conversation, in place of a prompt.
	Compact bool
}

// Server is an MCP server.
type Server struct {
	Label, URL string
	Headers    map[string]string
}

// Sink is told what a turn does, from several goroutines. The agent argument is empty
// for the main one, and else a subagent's id.
type Sink interface {
	// Started reports the process, before it is given anything to do.
	Started(process.Mark)
	// Opened reports the id of the conversation.
	Opened(conversation string)
	// Text continues the message or reasoning of this key, or begins it.
	Text(agent, key string, reasoning bool, delta string)
	// Tool reports all that is known of a call so far.
	Tool(agent string, call Call)
	// Output adds to what a command has written.
	Output(agent, key, delta string)
	// Usage adds to the agent's count.
	Usage(agent string, used Usage)
	// Spawned describes a subagent, and begins its turn unless one is running. So does any activity.
	Spawned(agent, parent, name, task string)
	// Returned ends a subagent's turn, as Run's result does the main one's.
	Returned(agent string, outcome error)
}

// Call is the use of a tool.
type Call struct {
	Key string
	// Command is set for the shell, and Name for any other tool.
	Command, Dir string
	// Server is empty for a tool of the agent's own.
	Server, Name string
	Arguments    json.RawMessage
	// Output is all of it so far, or empty if it has not changed.
	Output       string
	Error        string
	ExitCode     *int
	Done, Failed bool
}

// Usage counts tokens. Cached ones, read or written, are part of Input, and Reasoning of Output.
type Usage struct{ Input, Cached, CacheWrite, Output, Reasoning int64 }

// Failure is why a turn failed. Its message may hold secrets.
type Failure struct{ Code, Message string }

func (f *Failure) Error() string { return f.Message }

// The codes of failures that are not guessed from a message.
const (
	CodeSandbox = "sandbox_error"
	codeTimeout = "request_timeout"
)

// Fail returns a [*Failure].
func Fail(code, format string, args ...any) error {
	return &Failure{code, fmt.Sprintf(format, args...)}
}

type guess struct {
	code    string
	pattern *regexp.Regexp
}

var guesses = sync.OnceValue(func() (all []guess) {
	for _, row := range [][2]string{
		{"authentication_error", `\b40[13]\b|unauthori[sz]ed|authenticat|api[ _-]?key|not logged in`},
		{"session_budget_exceeded", `session.?budget|max(imum)? session turns`},
		{"rate_limit_exceeded", `\b429\b|rate.?limit|too many requests|quota|(usage|spend).?limit`},
		{"server_overloaded", `\b(503|529)\b|overloaded`},
		{"context_length_exceeded", `context.?(length|window)|too many tokens`},
		{"connection_failed", `connection|ECONN|ENOTFOUND|EAI_AGAIN|unable to connect|error sending request|disconnected`},
	} {
		all = append(all, guess{row[0], regexp.MustCompile("(?i)" + row[1])})
	}
	return all
})

// classify guesses the code of a failure, since each agent words its own.
func classify(message, hint string) error {
	for _, g := range guesses() {
		if g.pattern.MatchString(message + " " + hint) {
			return &Failure{g.code, message}
		}
	}
	return &Failure{"internal_error", message}
}

// Runner runs turns.
type Runner struct {
	Processes *process.Engine
	Account   *account.Account
	// Passthrough names more variables that agents inherit.
	Passthrough []string
	// TurnTimeout bounds a turn, and IdleTimeout the time in which it writes nothing.
	TurnTimeout, IdleTimeout time.Duration
}

// protocol is one side of a conversation with an agent.
type protocol interface {
	// handle takes the agent's notifications, in order, and its requests.
	handle(method string, params json.RawMessage) (result any, known bool)
	// run returns when the agent has ended the turn.
	run(ctx context.Context, l *link) error
	// interrupt asks the agent to end it now. It reports false if there is nothing to end.
	interrupt(ctx context.Context, l *link) bool
}

// Run runs a turn. If it fails or ctx ends, all its processes are gone before Run
// returns a [*Failure] or the context's cause. After a success, daemons live on.
func (r *Runner) Run(ctx context.Context, request Request, sink Sink) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	defer time.AfterFunc(r.TurnTimeout, func() {
		abort(Fail(codeTimeout, "the turn took more than %v; raise ABX_AGENTS_TURN_TIMEOUT, or split the task", r.TurnTimeout))
	}).Stop()

	var p protocol = newACP(request, sink)
	if request.Runtime.Protocol == protocolCodex {
		p = newCodex(request, sink, r.variable(request))
	}
	l, err := r.start(request, p, abort)
	if err != nil {
		return err
	}
	defer l.close()
	sink.Started(l.process.Mark())

	// The calls outlive ctx, so that the agent can answer a cancel.
	calls, endCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer endCalls()
	outcome := make(chan error, 1)
	go func() { outcome <- p.run(calls, l) }()
	select {
	case err = <-outcome:
		if err = l.explain(err); !l.ended() {
			l.letExit(ctx)
		}
	case <-ctx.Done():
		go func() {
			if !p.interrupt(calls, l) {
				endCalls()
			}
		}()
		select {
		case err = <-outcome:
		case <-time.After(cancelGrace):
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil || l.process.Running() {
		l.process.Kill(process.Killed)
	}
	return err
}

// variable looks up what the agent's environment will have.
func (r *Runner) variable(request Request) func(string) string {
	return func(name string) string {
		if value, set := request.Env[name]; set {
			return value
		}
		return r.Processes.Env().Get(name)
	}
}

// opening puts what a conversation lacks in front of the prompt.
func (r Request) opening(instruct, recap bool) string {
	text := r.Prompt
	if recap {
		if earlier := r.Recap(); earlier != "" {
			text = "The conversation so far:\n\n" + earlier + "\nThe user now says:\n\n" + text
		}
	}
	if instruct && r.Instructions != "" {
		text = r.Instructions + "\n\n" + text
	}
	return text
}

var errConversationLost = errors.New("the agent no longer has the conversation")
