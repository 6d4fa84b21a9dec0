// Package compat has the names and the behaviour of E2B's SDKs, for programs
// that move from them: a command is a shell line, a status other than 0 is an
// error, and a command or a cell has 60 seconds by default.
//
// It is a thin layer. [Sandbox.Native] leads to everything else.
package compat

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
)

const defaultTimeout = 60 * time.Second

// NoTimeout lets a command or a cell run for as long as it takes.
const NoTimeout time.Duration = -1

// SandboxOpts describe a sandbox to create.
type SandboxOpts struct {
	Template string
	// Timeout is the sandbox's lifetime. Zero means five minutes.
	Timeout  time.Duration
	Metadata map[string]string
	Envs     map[string]string
}

// Sandbox is a sandbox, as E2B's SDKs show one.
type Sandbox struct {
	SandboxID string
	Commands  Commands
	Files     Files
	// Native is the same sandbox with abx's own API.
	Native *client.Sandbox
}

// Create makes a sandbox on the configured provider.
func Create(ctx context.Context, opts SandboxOpts) (*Sandbox, error) {
	return wrapResult(client.Create(ctx, client.Spec{Template: opts.Template, Lifetime: opts.Timeout, Metadata: opts.Metadata, Env: opts.Envs}))
}

// Connect finds a sandbox, and resumes it if it is paused.
func Connect(ctx context.Context, sandboxID string) (*Sandbox, error) {
	sb, err := client.Connect(ctx, sandboxID)
	if err != nil {
		return nil, err
	}
	info, err := sb.Info(ctx)
	if err == nil && info.State == provider.StatePaused {
		err = sb.Resume(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, sb.Close())
	}
	return Wrap(sb), nil
}

// Wrap shows a sandbox of the client package with E2B's names.
func Wrap(sb *client.Sandbox) *Sandbox { return &Sandbox{sb.ID(), Commands{sb}, Files{sb.Files()}, sb} }

func wrapResult(sb *client.Sandbox, err error) (*Sandbox, error) {
	if err != nil {
		return nil, err
	}
	return Wrap(sb), nil
}

// Kill ends the sandbox.
func (s *Sandbox) Kill(ctx context.Context) error { return s.Native.Kill(ctx) }

// Pause stops the sandbox until the next [Connect].
func (s *Sandbox) Pause(ctx context.Context) error { return s.Native.Pause(ctx) }

// SetTimeout moves the sandbox's end to this long from now.
func (s *Sandbox) SetTimeout(ctx context.Context, timeout time.Duration) error {
	return s.Native.SetLifetime(ctx, timeout)
}

// GetInfo describes the sandbox.
func (s *Sandbox) GetInfo(ctx context.Context) (client.Info, error) { return s.Native.Info(ctx) }

// IsRunning is false for a sandbox that is paused or has ended.
func (s *Sandbox) IsRunning(ctx context.Context) (bool, error) {
	info, err := s.Native.Info(ctx)
	if errors.Is(err, client.ErrSandboxNotFound) {
		return false, nil
	}
	return info.State == provider.StateRunning, err
}

// GetHost returns the host at which a port of the sandbox is reached. It is that of [client.Sandbox.URL].
func (s *Sandbox) GetHost(ctx context.Context, port int) (string, error) {
	url, err := s.Native.URL(ctx, port)
	_, host, _ := strings.Cut(url, "://")
	return host, err
}

// RunCodeOpts adjust [Sandbox.RunCode].
type RunCodeOpts struct {
	// Language is python by default.
	Language string
	Envs     map[string]string
	// Timeout is 60 seconds by default.
	Timeout            time.Duration
	OnStdout, OnStderr func(string)
}

// RunCode runs a cell. An exception is the Execution's Error, not the call's.
func (s *Sandbox) RunCode(ctx context.Context, code string, opts RunCodeOpts) (client.Execution, error) {
	ctx, cancel := limit(ctx, opts.Timeout)
	defer cancel()
	stdout, stderr := &textWriter{on: opts.OnStdout}, &textWriter{on: opts.OnStderr}
	defer stdout.flush()
	defer stderr.flush()
	return s.Native.RunCode(ctx, client.Code{Language: opts.Language, Source: code, Env: entries(opts.Envs), Stdout: stdout, Stderr: stderr})
}

func limit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout < 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, cmp.Or(timeout, defaultTimeout))
}

func entries(envs map[string]string) (list []string) {
	for name, value := range envs {
		list = append(list, name+"="+value)
	}
	return list
}
