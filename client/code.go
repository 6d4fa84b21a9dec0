package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/interpreter"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// Code is a cell for [Sandbox.RunCode].
type Code struct {
	// Language is python, javascript, typescript, bash, r, java or the name of an
	// installed Jupyter kernel, and selects that language's default context. Empty means python.
	Language string
	// Context is the ID of a [CodeContext], which then decides the language.
	Context string
	Source  string
	// Env holds NAME=value entries, which last for this cell.
	Env []string

	// Stdout and Stderr, if set, receive the output as it comes, and OnResult each
	// result. The Execution has them too. A slow one slows the cell, and a writer
	// that fails interrupts it.
	Stdout, Stderr io.Writer
	OnResult       func(CodeResult)
	// OutputLimit is as [WithOutputLimit] for the Execution's streams. Zero means 256 MiB.
	OutputLimit int
	// OutputDir, if set, is a directory whose new and changed files become the Execution's OutputFiles.
	// It is listed before and after the cell, and may have 10,000 entries. "." is the work directory.
	OutputDir string
}

// Execution is how a cell went.
type Execution struct {
	Stdout, Stderr []byte
	// StdoutOmitted and StderrOmitted are as in [Result].
	StdoutOmitted, StderrOmitted int64
	// Results are what the cell displayed, figures included, and its last expression.
	Results []CodeResult
	// OutputFiles are sorted by path. There are none unless the Code has an OutputDir.
	OutputFiles []OutputFile
	// Error is what the cell raised, or nil.
	Error *CodeError
	// Count is the cell's number in its context.
	Count int
	// Restarted says that the interpreter had died, so the cell began with no state.
	Restarted bool
	// Stateless says that the sandbox has no interpreter service. The code ran once,
	// as a file: it kept no state and gave no Results.
	Stateless bool
}

// Text returns the plain form of the cell's last expression, or "" if it had none.
func (e Execution) Text() string {
	for _, result := range e.Results {
		if result.Main {
			return result.Text
		}
	}
	return ""
}

// CodeResult is a value in each form that it has.
type CodeResult struct {
	// Main is true for the cell's last expression, and false for what it displayed.
	Main bool

	Text, HTML, Markdown, SVG, LaTeX, JavaScript string
	PNG, JPEG, PDF                               []byte
	// JSON is set for a list or a dictionary, Data for a data frame, as a list for
	// each column, and Extra for other forms, by media type.
	JSON, Data, Extra json.RawMessage
	// Chart is set for a matplotlib figure. It has the type, the title, the axes' labels and
	// the points, as E2B's chart types do.
	Chart json.RawMessage
}

// CodeError is an exception that a cell raised, or another way in which it failed.
type CodeError struct {
	Name, Value, Traceback string
}

// Error reads like "NameError: name 'x' is not defined".
func (e *CodeError) Error() string { return e.Name + ": " + e.Value }

// RunCode runs a cell in an interpreter whose state lasts between calls. A context
// runs one cell at a time. An exception is the Execution's Error, not the call's.
//
// When ctx ends or the connection is cut, the cell is interrupted and the state is
// kept. The Execution then holds what came so far, beside the error.
func (s *Sandbox) RunCode(ctx context.Context, code Code) (_ Execution, err error) {
	ctx, observed := s.observe(ctx, "RunCode", slog.String("language", code.Language))
	defer observed.end(&err)
	env, err := envMap(code.Env)
	if err != nil {
		return Execution{}, err
	}
	var before fileStates
	if code.OutputDir != "" {
		if before, err = s.Files().statesBelow(ctx, code.OutputDir); err != nil {
			return Execution{}, err
		}
	}
	request := &envdv1.ExecuteRequest{Code: code.Source, ContextId: code.Context, EnvVars: env}
	deadline, _ := ctx.Deadline()
	request.TimeoutMs = transport.MillisecondsUntil(deadline)
	if code.Context == "" {
		request.Language = code.Language
	}
	limit := cmp.Or(max(code.OutputLimit, 0), maxCapture)
	stdout, stderr := &headTail{limit: limit}, &headTail{limit: limit}
	run := cell{Code: code}
	run.Stdout, run.Stderr = also(stdout, code.Stdout), also(stderr, code.Stderr)
	err = s.interpreter.Execute(ctx, request, run.handle)
	if errors.Is(err, interpreter.ErrAbsent) && code.Context == "" {
		run.execution.Stateless = true
		run.execution.Error, err = s.runOnce(ctx, run.Code)
	}
	if settle(ctx); err == nil && ctx.Err() != nil && run.execution.Error != nil && run.execution.Error.Name == "TimeoutError" {
		// The sandbox kept the deadline before this side did.
		run.execution.Error, err = nil, transport.ContextError(ctx)
	}
	execution := run.execution
	if code.OutputDir != "" && err == nil {
		var after fileStates
		after, err = s.Files().statesBelow(ctx, code.OutputDir)
		execution.OutputFiles = after.changedSince(before)
	}
	if execution.Error != nil {
		observed.note(slog.Bool("raised", true))
	}
	execution.Stdout, execution.StdoutOmitted = stdout.bytes(), stdout.omitted()
	execution.Stderr, execution.StderrOmitted = stderr.bytes(), stderr.omitted()
	return execution, err
}

func also(kept, theirs io.Writer) io.Writer {
	if theirs == nil {
		return kept
	}
	return io.MultiWriter(kept, theirs)
}

// cell gathers the events of a cell.
type cell struct {
	Code
	execution   Execution
	resultBytes int
}

func (c *cell) handle(event *envdv1.ExecuteEvent) (err error) {
	output := func(to io.Writer) {
		if raw := event.GetRaw(); len(raw) > 0 {
			_, err = to.Write(raw)
		} else {
			_, err = io.WriteString(to, event.GetText())
		}
	}
	switch event.GetType() {
	case wire.EventCount:
		c.execution.Count, c.execution.Restarted = int(event.GetExecutionCount()), event.GetRestarted()
	case wire.EventStdout:
		output(c.Stdout)
	case wire.EventStderr:
		output(c.Stderr)
	case wire.EventError:
		// The last one says how the cell ended: a limit or a crash follows the exception that it caused.
		c.execution.Error = &CodeError{Name: event.GetName(), Value: event.GetValue(), Traceback: event.GetTraceback()}
	case wire.EventResult:
		const overhead = 512
		if c.resultBytes += overhead + proto.Size(event); c.resultBytes > maxCapture {
			return contract.ErrFileSizeLimit.Errorf("the cell's results are more than %d MiB", maxCapture>>20).Suggest("Write them to files.")
		}
		result := codeResult(event)
		if c.execution.Results = append(c.execution.Results, result); c.OnResult != nil {
			c.OnResult(result)
		}
	}
	return err
}

func codeResult(event *envdv1.ExecuteEvent) CodeResult {
	result := CodeResult{
		Main: event.GetIsMainResult(), Text: event.GetText(), HTML: event.GetHtml(), Markdown: event.GetMarkdown(),
		SVG: event.GetSvg(), LaTeX: event.GetLatex(), JavaScript: event.GetJavascript(),
		PNG: event.GetPng(), JPEG: event.GetJpeg(), PDF: event.GetPdf(),
	}
	// What came as JSON can be written as JSON.
	if value := event.GetJson().AsInterface(); value != nil {
		result.JSON, _ = json.Marshal(value)
	}
	if table := event.GetDataText(); table != "" {
		result.Data, _ = json.Marshal(json.RawMessage(table))
	}
	if len(event.GetChart().GetFields()) > 0 {
		result.Chart, _ = json.Marshal(event.GetChart())
	}
	if len(event.GetExtra().GetFields()) > 0 {
		result.Extra, _ = json.Marshal(event.GetExtra())
	}
	return result
}
