package code

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// A kernel is a language's interpreter running our loop from kernels/.
//
// It reads requests from a socket on descriptor 3 and writes events there, one
// envdv1.ExecuteEvent as JSON a line. Output goes through the real stdout and stderr,
// so that of child processes and native code is there too. To place each event in
// that output, the kernel first writes a marker to stdout: byte 255 and a random word.
//
// Two events are only for us. "started" says that SIGINT now interrupts the cell.
// "done" ends the start-up and each cell, and has a marker on stderr as well.
type kernel struct {
	process *process.Process
	control *os.File
	events  *bufio.Reader
	encode  func(Cell) []byte
	program string

	offset         int64 // how far the output has been read
	stdout, stderr splitter
}

const (
	eventStarted = "started"
	eventDone    = "done"
	// interruptDelay lets a quick cell finish: Node.js dies of a SIGINT that comes
	// in the instant in which it stops watching for one.
	interruptDelay = 10 * time.Millisecond
	// interruptInterval is the time between signals, of which a kernel may miss the first.
	interruptInterval = time.Second
	maxStartupOutput  = 2048
)

// errExited is the end of a kernel in the middle of an exchange.
var errExited = errors.New("the interpreter exited")

func (e *Engine) spawn(spec Spec) (*kernel, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = unix.SetNonblock(ends[0], true)
	control, theirs := os.NewFile(uintptr(ends[0]), "kernel"), os.NewFile(uintptr(ends[1]), "kernel")
	defer theirs.Close()
	if _, err := process.LookPath("bash", e.processes.Env().Get("PATH"), spec.Dir); err != nil {
		spec.Language = spec.Language.withoutBash()
	}
	if _, err := process.LookPath(spec.Language.program(), e.processes.Env().Get("PATH"), spec.Dir); err != nil {
		control.Close()
		return nil, err
	}
	word := rand.Text()
	env := map[string]string{"ABX_KERNEL": spec.Language.kernel, "ABX_KERNEL_MARKER": word}
	maps.Copy(env, spec.Language.modules)
	p, err := e.processes.Start(process.Spec{
		Kind: string(contract.EndpointCodeRun), Argv: spec.Language.Argv, Dir: spec.Dir, Account: spec.Account, Owned: true,
		Env: env, ExtraFiles: []*os.File{theirs},
	})
	if err != nil {
		control.Close()
		return nil, err
	}
	go func() {
		// A child of the kernel may keep the socket open. What was sent can still be read.
		<-p.Done()
		conn, _ := control.SyscallConn()
		_ = conn.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}()
	marker := []byte("\xff" + word)
	return &kernel{
		process: p, control: control, events: bufio.NewReader(control), encode: spec.Language.encode, program: spec.Language.program(),
		stdout: splitter{marker: marker}, stderr: splitter{marker: marker},
	}, nil
}

// awaitReady waits for the end of the kernel's start-up.
func (k *kernel) awaitReady(ctx context.Context) error {
	defer k.process.Detach()
	var output string
	err := k.follow(ctx, func(event *envdv1.ExecuteEvent) {
		output += event.GetText()
		output = output[max(0, len(output)-maxStartupOutput):]
	})
	if errors.Is(err, errExited) {
		return contract.ErrCodeExecution.Errorf("%s ended as it started (%s): %s",
			k.program, k.fate(), strings.ToValidUTF8(strings.TrimSpace(output), ""))
	}
	return err
}

// stop ends the kernel and all that it started.
func (k *kernel) stop() {
	k.process.Kill(process.Killed)
	k.control.Close()
}

// fate says how a kernel that has exited did.
func (k *kernel) fate() string {
	exit, _ := k.process.Exit()
	if exit.Reason == process.OutOfMemory {
		return "out of memory"
	}
	return exit.String()
}

// run runs one cell to its end. When ctx ends it interrupts the cell, and after
// patience it kills the kernel.
func (k *kernel) run(ctx context.Context, request []byte, patience time.Duration, emit func(*envdv1.ExecuteEvent)) error {
	started, finished, left := make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(left)
		k.interrupt(started, finished, patience)
	})
	defer func() {
		// No signal may be sent once the next cell has begun.
		if close(finished); !stop() {
			<-left
		}
	}()
	_, _ = k.control.Write(request) // If this fails, the kernel's end follows.
	return k.follow(context.Background(), func(event *envdv1.ExecuteEvent) {
		if event.GetType() != eventStarted {
			emit(event)
		} else if len(started) == 0 {
			started <- struct{}{}
		}
	})
}

func (k *kernel) interrupt(started, finished <-chan struct{}, patience time.Duration) {
	var again <-chan time.Time
	giveUp := time.After(patience)
	for {
		select {
		case <-finished:
			return
		case <-giveUp:
			k.process.Kill(process.Killed)
			return
		case <-started:
			again = time.After(interruptDelay)
		case <-again:
			_ = k.process.SignalGroup(syscall.SIGINT)
			again = time.After(interruptInterval)
		}
	}
}

// follow passes on output and events until the kernel is done.
func (k *kernel) follow(ctx context.Context, emit func(*envdv1.ExecuteEvent)) error {
	// Between cells nothing holds the log, so a background task is never slowed.
	reader := k.process.Hold(k.offset)
	defer func() {
		k.offset = reader.Offset()
		reader.Close()
	}()
	stdout := func(data []byte) { emit(outputEvent(wire.EventStdout, data)) }
	stderr := func(data []byte) { emit(outputEvent(wire.EventStderr, data)) }
	var stdoutDone, stderrDone bool
	nextEvent := func() {
		if event := k.readEvent(); event.GetType() == eventDone {
			stdoutDone = true
		} else if event != nil {
			emit(event)
		}
	}
	for !stdoutDone || !stderrDone {
		chunk, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			k.stdout.flush(stdout)
			k.stderr.flush(stderr)
			return errExited
		}
		if err != nil {
			return err
		}
		if chunk.Dropped > 0 {
			stderr([]byte("[some output from between cells was dropped]\n"))
		}
		if chunk.Stream == process.Stdout {
			k.stdout.feed(chunk.Data, stdout, nextEvent)
		} else {
			k.stderr.feed(chunk.Data, stderr, func() { stderrDone = true })
		}
	}
	return nil
}

// readEvent returns nil if the kernel is gone.
func (k *kernel) readEvent() *envdv1.ExecuteEvent {
	var line []byte
	for err := bufio.ErrBufferFull; err != nil; {
		if !errors.Is(err, bufio.ErrBufferFull) {
			k.process.Kill(process.Killed) // It may only have closed the socket.
			return nil
		}
		var part []byte
		if part, err = k.events.ReadSlice('\n'); len(line) <= wire.MaxResultBytes {
			line = append(line, part...)
		}
	}
	if len(line) > wire.MaxResultBytes {
		return ErrorEvent("ResultTooLarge", "a result is larger than the limit of 32 MiB: write it to a file instead")
	}
	event := &envdv1.ExecuteEvent{}
	if err := protojson.Unmarshal(line, event); err != nil {
		return ErrorEvent("InvalidResult", "a value gave a malformed form of itself: "+err.Error())
	}
	if event.DataText = ""; event.GetData() != nil {
		var exact struct{ Data json.RawMessage }
		_ = json.Unmarshal(line, &exact) // it has been parsed once
		event.DataText = string(exact.Data)
	}
	// A string is shown without the quotes of its representation.
	if text := event.GetText(); len(text) >= 2 && (text[0] == '\'' || text[0] == '"') && text[len(text)-1] == text[0] {
		event.Text = new(text[1 : len(text)-1])
	}
	return event
}

func outputEvent(stream string, data []byte) *envdv1.ExecuteEvent {
	event := &envdv1.ExecuteEvent{Type: stream, Text: new(string(data)), Timestamp: float64(time.Now().UnixNano())}
	if !utf8.Valid(data) {
		event.Raw = []byte(*event.Text)
		*event.Text = strings.ToValidUTF8(*event.Text, "\uFFFD")
	}
	return event
}

// ErrorEvent returns an error that has no traceback.
func ErrorEvent(name, value string) *envdv1.ExecuteEvent {
	return &envdv1.ExecuteEvent{Type: wire.EventError, Name: &name, Value: new(strings.ToValidUTF8(value, "")), Traceback: new("")}
}
