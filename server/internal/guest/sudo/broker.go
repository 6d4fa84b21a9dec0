package sudo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

const (
	// maxRunning bounds the commands that the broker runs at once.
	maxRunning = 1024
	// maxMessageBytes has room for the 6 MiB of arguments and variables that Linux allows at most.
	maxMessageBytes = 16 << 20
)

// Broker decides who may use sudo, and starts the commands of those who cannot do so themselves.
type Broker struct {
	Processes *process.Engine
	// Owner is the sandbox's own account. It and root may use sudo.
	Owner *account.Account
	// HasOneID says that this is a local sandbox without accounts.
	HasOneID bool
	// ForbidsRoot is the policy's word.
	ForbidsRoot bool

	running chan struct{}
}

// Listen serves until the returned function is called.
func (b *Broker) Listen() (stop func(), err error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketName})
	if err != nil {
		return nil, err
	}
	b.running = make(chan struct{}, maxRunning)
	go func() {
		for {
			link, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(10 * time.Millisecond) // descriptors have run out
				continue
			}
			go b.serve(link)
		}
	}()
	return func() { listener.Close() }, nil
}

func (b *Broker) serve(link *net.UnixConn) {
	defer link.Close()
	out := json.NewEncoder(link) // a failure to send means that the caller has left
	who, err := peerOf(link)
	if err != nil {
		return
	}
	defer who.close()
	hello := greeting{RealSudoMayDecide: !b.HasOneID && !b.ForbidsRoot, Refusal: b.refusal(who)}
	if b.HasOneID {
		hello.OneID = &ids{UID: os.Geteuid(), GID: os.Getegid()}
	}
	if hello.Refusal != "" {
		_ = out.Encode(hello)
		return
	}
	hello.Variables = slices.Collect(maps.Keys(b.Processes.Env().All()))
	if b.HasOneID || who.uid == 0 { // these need no help, and get none
		_ = out.Encode(hello)
		return
	}
	select {
	case b.running <- struct{}{}:
		defer func() { <-b.running }()
	default:
		_ = out.Encode(greeting{Refusal: fmt.Sprintf("%d commands are running through sudo, which is the limit", maxRunning)})
		return
	}
	_ = out.Encode(hello)
	result, err := b.run(link, who)
	if err != nil {
		result.Failure = err.Error()
	}
	_ = out.Encode(result)
}

// refusal says why a caller may not use sudo, or is empty.
func (b *Broker) refusal(who peer) string {
	switch {
	case b.ForbidsRoot:
		return "the sandbox's policy forbids root (allow_root: false)"
	case b.HasOneID || who.uid == 0:
		return ""
	case os.Geteuid() != 0:
		return "the sandbox's server runs as " + account.Own().Name + ", the image's user, so there is no way to root. " +
			"Create the sandbox with --accounts, which runs the server as root if the cluster allows that"
	case who.uid != b.Owner.UID:
		return "only the sandbox's own account, " + b.Owner.Name + ", may use sudo"
	}
	if err := who.checkNotNested(); err != nil {
		return "a nested sandbox may not use sudo: " + err.Error()
	}
	return ""
}

// run starts the command that the caller asks for, and waits for it.
func (b *Broker) run(link *net.UnixConn, who peer) (outcome, error) {
	limited := &io.LimitedReader{R: link, N: maxMessageBytes}
	in := json.NewDecoder(limited)
	command, err := b.start(link, in, who)
	if err != nil {
		return outcome{}, err
	}
	go func() {
		for {
			var next signalling
			limited.N = maxMessageBytes
			if in.Decode(&next) != nil {
				command.Signal(unix.SIGKILL, true)
				return
			}
			command.Signal(next.Signal, next.ToGroup)
		}
	}()
	status, err := command.Wait()
	return outcome{Status: status}, err
}

func (b *Broker) start(link *net.UnixConn, in *json.Decoder, who peer) (*process.Deputy, error) {
	files, err := receiveFiles(link)
	defer func() {
		for _, fd := range files {
			unix.Close(fd)
		}
	}()
	if err != nil {
		return nil, err
	}
	var asked request
	if err := in.Decode(&asked); err != nil {
		return nil, fmt.Errorf("read the request: %w", err)
	}
	return b.Processes.StartFor(who.pid, process.DeputySpec{
		Path: stage.Self, Argv: stage.Args(jobStage, convert[string](asked.Args)...), Env: convert[string](asked.Env),
		Files: files, OwnsTerminal: asked.OwnsTerminal,
	})
}

// receiveFiles returns descriptors to close even with an error.
func receiveFiles(link *net.UnixConn) (files []int, err error) {
	rights := make([]byte, unix.CmsgSpace(4*passedFiles))
	_, length, _, _, err := link.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:length])
	if err != nil {
		return nil, err
	}
	if len(messages) > 0 {
		files, err = unix.ParseUnixRights(&messages[0])
	}
	if err == nil && len(files) != passedFiles {
		err = fmt.Errorf("%d of %d descriptors arrived", len(files), passedFiles)
	}
	return files, err
}
