package envd

import (
	"context"
	"errors"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// These bound the input that one call carries.
const (
	minInputChunk = 32 << 10
	maxInputChunk = 256 << 10
)

// inputChunk follows the command's window, which the server narrows when it is short of memory.
// It holds a chunk for as long as the command does not read.
func (cmd *Command) inputChunk() int {
	if cmd.window == 0 {
		return maxInputChunk
	}
	return int(min(max(cmd.window/4, minInputChunk), maxInputChunk))
}

// SIGKILL is the signal that ends a command's whole tree.
const SIGKILL = int(envdv1.Signal_SIGNAL_SIGKILL)

// Write gives the command input, each byte once. It waits while the command is not reading.
func (cmd *Command) Write(ctx context.Context, p []byte) (written int, err error) {
	cmd.inputMu.Lock()
	defer cmd.inputMu.Unlock()
	for written < len(p) {
		chunk := p[written:min(written+cmd.inputChunk(), len(p))]
		request := &envdv1.SendInputRequest{Process: cmd.selector, Input: &envdv1.ProcessInput{Input: &envdv1.ProcessInput_Stdin{Stdin: chunk}}}
		if cmd.terminal {
			request.Input.Input = &envdv1.ProcessInput_Pty{Pty: chunk}
		}
		// Several people may type into one terminal, so only its owner can count its input.
		counted := cmd.resumable && (cmd.owner || !cmd.terminal)
		if counted {
			request.Offset = new(cmd.inputOffset)
		}
		err := cmd.persist(ctx, counted, func(ctx context.Context) error {
			_, err := cmd.client.process.SendInput(ctx, request)
			return err
		})
		if err != nil {
			return written, err
		}
		written += len(chunk)
		cmd.inputOffset += uint64(len(chunk))
	}
	return written, nil
}

// CloseInput ends the command's input.
func (cmd *Command) CloseInput(ctx context.Context) error {
	cmd.inputMu.Lock()
	defer cmd.inputMu.Unlock()
	return cmd.persist(ctx, cmd.resumable, func(ctx context.Context) error {
		_, err := cmd.client.process.CloseStdin(ctx, &envdv1.CloseStdinRequest{Process: cmd.selector})
		return err
	})
}

// persist makes a call that may wait on the command for any time. Silence
// cannot be told from waiting, so a call that is safe to repeat is made anew
// after each, for as long as the server answers others.
func (cmd *Command) persist(ctx context.Context, safeToRepeat bool, call func(context.Context) error) error {
	link := cmd.client.Link
	if !safeToRepeat {
		return link.Explain(ctx, coded(call(ctx), contract.ErrProcessNotFound))
	}
	for {
		outage := transport.Outage{OutlastPause: true}
		var err error
		for err == nil {
			if err = coded(call(watchdog.Prompt(ctx)), contract.ErrProcessNotFound); err == nil {
				return nil
			}
			err = outage.Wait(ctx, link, err)
		}
		if !errors.Is(err, contract.ErrConnection) || !link.Healthy(ctx) {
			return err
		}
	}
}

// Resize sets a terminal's size.
func (cmd *Command) Resize(ctx context.Context, size *envdv1.PTY) error {
	_, err := repeatable(ctx, cmd.client, contract.ErrProcessNotFound, cmd.client.process.Update, &envdv1.UpdateRequest{Process: cmd.selector, Pty: size})
	return err
}

// Signal sends a Linux signal to the command with this id or pid.
func (c *Client) Signal(ctx context.Context, id string, number int) error {
	request := &envdv1.SendSignalRequest{Process: selectorFor(id)}
	if _, standard := envdv1.Signal_name[int32(number)]; standard {
		request.Signal = envdv1.Signal(number)
	} else {
		request.Number = int32(number)
	}
	if number == SIGKILL {
		_, err := repeatable(ctx, c, contract.ErrProcessNotFound, c.process.SendSignal, request)
		return err
	}
	_, err := c.process.SendSignal(watchdog.Prompt(ctx), request)
	return c.Link.Explain(ctx, coded(err, contract.ErrProcessNotFound))
}
