package remote

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	rebuild     = "Build this program with GOOS=linux CGO_ENABLED=0 and the sandbox's GOARCH, and run that build or name it with remote.WithBinary."
	cleanupWait = 5 * time.Second
)

// Option adjusts [Func.Call].
type Option func(*options)

type options struct {
	binary         string
	packages       *[]string // a pointer, so that the struct stays comparable
	stdout, stderr io.Writer
}

// WithBinary ships another build of this program, such as one for Linux when this one runs on macOS.
func WithBinary(path string) Option { return func(o *options) { o.binary = path } }

// WithOutput takes what the function prints, which by default goes to this
// program's own standard output and error. Nil discards.
func WithOutput(stdout, stderr io.Writer) Option {
	return func(o *options) { o.stdout, o.stderr = stdout, stderr }
}

// Call runs the function in sb, or if sb is nil in a new default sandbox that is
// killed afterwards. The function's own error or panic wraps an [*Error]. When
// ctx ends, the function is killed. A result may be 256 MiB long.
func (f Func[In, Out]) Call(ctx context.Context, sb *client.Sandbox, in In, opts ...Option) (out Out, err error) {
	if !mainCalled.Load() {
		// The copy would run main, and so make this call again.
		return out, contract.ErrInvalidArgument.Errorf("remote.Main was not called").Suggest("Call it first in main.")
	}
	o := options{packages: new([]string), stdout: os.Stdout, stderr: os.Stderr}
	for _, option := range opts {
		option(&o)
	}
	if err := checkPackages(*o.packages); err != nil {
		return out, err
	}
	input, err := json.Marshal(in)
	if err != nil {
		return out, contract.ErrInvalidArgument.Errorf("the argument of %s: %w", f.name, err)
	}
	if sb == nil {
		if sb, err = client.Create(ctx, client.Spec{}); err != nil {
			return out, err
		}
		defer sb.Kill(ctx)
	}
	if err := install(ctx, sb, *o.packages); err != nil {
		return out, err
	}
	result, err := call(ctx, sb, f.name, input, o)
	if err != nil {
		return out, err
	}
	if err := json.Unmarshal(result, &out); err != nil {
		return out, contract.ErrProtocol.Errorf("the result of %s: %w", f.name, err).Suggest("Give it a result type that JSON can carry.")
	}
	return out, nil
}

func call(ctx context.Context, sb *client.Sandbox, name string, input []byte, o options) (json.RawMessage, error) {
	program, err := ship(ctx, sb, o.binary)
	if err != nil {
		return nil, err
	}
	resultPath := "/tmp/.abx-result-" + rand.Text()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupWait)
		defer cancel()
		_ = sb.Files().Remove(ctx, resultPath) // the outcome matters more than a file in /tmp
	}()
	cmd := sb.Command(ctx, program, callFlag, name, resultPath)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), o.stdout, o.stderr
	runErr := cmd.Run()
	for _, unrelated := range []error{client.ErrTimeout, client.ErrCanceled, client.ErrConnection, client.ErrPolicyDenied, client.ErrEndpointDisabled} {
		if errors.Is(runErr, unrelated) {
			return nil, runErr
		}
	}

	data, err := sb.Files().Read(ctx, resultPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, contract.ErrExecution.Errorf("this program's binary cannot run in the sandbox: %w", describe(runErr)).Suggest(rebuild)
	} else if err != nil {
		return nil, err
	}
	var result outcome
	if json.Unmarshal(data, &result) != nil {
		return nil, contract.ErrExecution.Errorf("%s ended without a result: %w", name, describe(runErr)).Suggest("Read what it printed, and return instead of exiting.")
	}
	if result.Error != nil {
		return nil, contract.ErrExecution.Errorf("%s: %w", name, result.Error).Suggest("")
	}
	return result.Result, nil
}

func describe(runErr error) error {
	if runErr == nil {
		return errors.New("exit status 0")
	}
	return runErr
}

// digests keeps a binary from being hashed for every call.
var digests sync.Map

// ship puts the binary in the sandbox unless it is there, and returns its path there.
func ship(ctx context.Context, sb *client.Sandbox, binary string) (string, error) {
	if binary == "" && runtime.GOOS != "linux" {
		return "", contract.ErrExecution.Errorf("this program's binary is for %s, and cannot run in the sandbox", runtime.GOOS).Suggest(rebuild)
	} else if binary == "" {
		binary = "/proc/self/exe" // still this build if the file has been replaced
	}
	file, err := os.Open(binary)
	if err != nil {
		return "", contract.AsError(err).Suggest(rebuild)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", contract.AsError(err)
	}
	content := func() io.ReadSeeker { return io.NewSectionReader(file, 0, info.Size()) }

	version := fmt.Sprint(binary, info.Size(), info.ModTime())
	digest, known := digests.Load(version)
	if !known {
		hash := sha256.New()
		if _, err := io.Copy(hash, content()); err != nil {
			return "", contract.AsError(err)
		}
		digest = hash.Sum(nil)[:16]
		digests.Store(version, digest)
	}
	program := fmt.Sprintf("/tmp/.abx-remote-%x", digest)
	if there, err := sb.Files().Stat(ctx, program); err == nil && there.Size() == info.Size() {
		return program, nil
	}
	// Calls at the same time each write a file of their own, so none meets a busy or half-written one.
	staged := program + "-" + rand.Text()
	if err := sb.Files().Write(ctx, staged, content(), client.WithMode(0o755)); err != nil {
		return "", err
	}
	return program, sb.Files().Move(ctx, staged, program)
}
