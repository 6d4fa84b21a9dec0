package localbuild

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	_ "github.com/agent-sandbox-go/abx/client/image" // the sandbox starts from an image
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	// serverInside is where every local sandbox has abx-server.
	serverInside = control.InjectedDir + "/bin/abx-server"
	// maxAccountID is the highest id in a sandbox with real accounts.
	maxAccountID = 65535
	// lease is renewed while the build lives, so the sandbox of one that is killed soon ends.
	lease = 5 * time.Minute
)

// sandbox runs the commands of one stage. It starts from an empty image, and is sent its files.
type sandbox struct {
	*client.Sandbox
	network client.Network
	// isFilled says that it has been sent the stage's files, as they are after this many layers.
	isFilled bool
	layers   int

	stopRenewing context.CancelFunc
	renewing     sync.WaitGroup
}

func (b *Builder) startSandbox(ctx context.Context) (*sandbox, error) {
	settings := b.options.Settings
	p, err := local.New(local.Options{Home: settings(contract.ConfigHome), ServerBinary: settings(contract.ConfigServerBinary)})
	if err != nil {
		return nil, err
	}
	c, err := client.New(client.Options{Provider: p, Settings: settings, Warn: b.options.Warn})
	if err != nil {
		return nil, err
	}
	empty, err := b.store.emptyImage()
	if err != nil {
		return nil, err
	}
	spec := client.Spec{
		Image: "oci:" + empty, User: "root", Workdir: "/", Accounts: !b.oneID, Network: b.options.Network,
		Lifetime: lease, Metadata: map[string]string{"purpose": "template build"},
	}
	created, err := c.Create(ctx, spec)
	if lack := err; spec.Accounts && errors.Is(lack, contract.ErrFeatureNotSupported) {
		spec.Accounts = false
		if created, err = c.Create(ctx, spec); err == nil {
			b.oneID = true
			cause := contract.AsError(lack)
			b.options.Warn(cause.Message + ". So RUN has one id: it is root whatever USER says, chown does nothing, and no program can switch accounts. " + cause.Suggestion)
		}
	}
	if err != nil {
		return nil, err
	}
	s := &sandbox{Sandbox: created, network: b.options.Network}
	ctx, s.stopRenewing = context.WithCancel(ctx)
	s.renewing.Go(func() { s.renew(ctx) })
	return s, nil
}

func (s *sandbox) renew(ctx context.Context) {
	for ticks := time.Tick(lease / 10); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			_ = s.SetLifetime(ctx, lease) // if the sandbox has ended, its command says so
		}
	}
}

func (s *sandbox) close(ctx context.Context) {
	s.stopRenewing()
	s.renewing.Wait()
	_ = s.Kill(context.WithoutCancel(ctx)) // or it ends with its lease
	s.Close()
}

// step does one exchange of [control.BuildStepArg]. Each of inputs writes an archive, and each of
// outputs reads one. What they have read is whole only if there is no error.
func (s *sandbox) step(ctx context.Context, order control.BuildStep, offline bool, inputs []func(io.Writer) error, outputs []func(io.Reader) error, log io.Writer) error {
	if !offline || s.network.Off {
		return s.exchange(ctx, order, inputs, outputs, log)
	}
	if err := s.SetNetwork(ctx, client.Network{Off: true}); err != nil {
		return err
	}
	if err := s.exchange(ctx, order, inputs, outputs, log); err != nil {
		return err
	}
	return s.SetNetwork(ctx, s.network)
}

func (s *sandbox) exchange(ctx context.Context, order control.BuildStep, inputs []func(io.Writer) error, outputs []func(io.Reader) error, log io.Writer) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	theirInput, input := io.Pipe()
	output, theirOutput := io.Pipe()
	var transfers sync.WaitGroup
	transfers.Go(func() {
		// The pipe closes when the command has ended, and then the command's error tells why.
		if err := send(input, order, inputs); err != nil && !errors.Is(err, io.ErrClosedPipe) {
			abort(err)
		}
		input.Close()
	})
	var readErr error
	transfers.Go(func() {
		for _, read := range outputs {
			if readErr = read(output); readErr != nil {
				break
			}
		}
		// An archive that is cut short is also the mark of a command that failed.
		if readErr != nil && !errors.Is(readErr, io.ErrUnexpectedEOF) {
			abort(readErr)
		}
		_, _ = io.Copy(io.Discard, output) // a command that could not write would never end
	})

	cmd := s.Command(ctx, serverInside, control.BuildStepArg)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirInput, theirOutput, log
	err := cmd.Run()
	theirInput.Close()
	theirOutput.Close()
	transfers.Wait()
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	if err != nil {
		return err
	}
	return readErr
}

func send(to io.Writer, order control.BuildStep, archives []func(io.Writer) error) error {
	buffer := bufio.NewWriterSize(to, bufferSize)
	if err := json.NewEncoder(buffer).Encode(order); err != nil {
		return err
	}
	for _, write := range archives {
		if err := write(buffer); err != nil {
			return err
		}
	}
	return buffer.Flush()
}
