package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/contract"
)

// An MCP server in the background holds a lock for as long as it lives, and keeps a record while it
// listens. `status` believes the record only while the lock is held. `stop` removes the record, and
// the server ends when it sees that. So no signal is sent to a process id that may have been reused.
//
//	mcp start --background              mcp detached
//	  its arguments, on stdin    --->   takes the lock, and runs them
//	  relays them                <---   warnings, or an error
//	  prints the URL             <---   mcpReadyLine, once the record is written
const (
	mcpRecordVersion = 1
	mcpReadyLine     = "\x00ready"
	mcpPollInterval  = 200 * time.Millisecond
	mcpStartTimeout  = time.Minute
)

type mcpRecord struct {
	Version   int       `json:"version"`
	PID       int       `json:"pid"`
	URL       string    `json:"url"`
	StartedAt time.Time `json:"started_at"`
}

// mcpRuntime is the directory of the server in the background.
type mcpRuntime string

func (a *app) mcpRuntime() mcpRuntime {
	return mcpRuntime(cmp.Or(a.config.Get(contract.ConfigMCPRuntimeDir), filepath.Join(a.config.Get(contract.ConfigHome), "mcp")))
}

func (d mcpRuntime) recordFile() string { return filepath.Join(string(d), "background.json") }
func (d mcpRuntime) logFile() string    { return filepath.Join(string(d), "background.log") }
func (d mcpRuntime) lock() *flock.Flock {
	return flock.New(filepath.Join(string(d), "background.lock"))
}

func (d mcpRuntime) isRunning() (bool, error) {
	lock := d.lock()
	defer lock.Close()
	free, err := lock.TryRLock()
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return !free, err
}

func (d mcpRuntime) removeRecord() error {
	if err := os.Remove(d.recordFile()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// mcpStatus has no URL while the server starts or stops.
type mcpStatus struct {
	Running   bool      `json:"running"`
	PID       int       `json:"pid,omitempty"`
	URL       string    `json:"url,omitempty"`
	StartedAt time.Time `json:"started_at,omitzero"`
	Log       string    `json:"log,omitempty"`
}

func (d mcpRuntime) status() (mcpStatus, error) {
	if running, err := d.isRunning(); err != nil || !running {
		return mcpStatus{}, err
	}
	var record mcpRecord
	if data, err := os.ReadFile(d.recordFile()); err == nil && (json.Unmarshal(data, &record) != nil || record.Version != mcpRecordVersion) {
		return mcpStatus{}, contract.ErrConfig.Errorf("%s is not a record of version %d", d.recordFile(), mcpRecordVersion).Suggest("Run `abx mcp stop`, or upgrade abx.")
	}
	return mcpStatus{true, record.PID, record.URL, record.StartedAt, d.logFile()}, nil
}

// startMCPInBackground passes its arguments on standard input, since they may hold a token.
func (a *app) startMCPInBackground(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	args, err := json.Marshal(a.args)
	if err != nil {
		return err
	}
	server := exec.Command(program, "mcp", "detached") //nolint:noctx // it outlives this command
	server.Stdin, server.SysProcAttr = bytes.NewReader(args), detachedProcess()
	output, err := server.StdoutPipe()
	if err != nil {
		return err
	}
	defer output.Close()
	if err := server.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, mcpStartTimeout)
	defer cancel()
	spare := context.AfterFunc(ctx, func() { _ = server.Process.Kill() })
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if warning, ok := strings.CutPrefix(lines.Text(), "warning: "); ok {
			a.warn(warning) // both processes have read the configuration
		} else if lines.Text() != mcpReadyLine {
			fmt.Fprintln(a.stderr, lines.Text())
		} else if spare() {
			go func() { _ = server.Wait() }()
			status, err := a.mcpRuntime().status()
			return cmp.Or(err, a.show(status, row(status.URL)))
		}
	}
	if err := server.Wait(); ctx.Err() == nil && server.ProcessState.ExitCode() > 0 {
		return exitStatus(server.ProcessState.ExitCode()) // it has said why
	} else if ctx.Err() == nil {
		return contract.ErrConnection.Errorf("the server ended as it started: %v", err).Suggest("See " + a.mcpRuntime().logFile() + ".")
	}
	return ctx.Err()
}

func (a *app) mcpDetachedCommand() *cobra.Command {
	return &cobra.Command{Use: "detached", Hidden: true, Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error {
		starter, dir := a.stdout, a.mcpRuntime()
		a.stderr = starter
		var args []string
		if err := json.NewDecoder(a.stdin).Decode(&args); err != nil {
			return err
		}
		if err := os.MkdirAll(string(dir), 0o700); err != nil {
			return err
		}
		// A `status` holds the lock for an instant.
		patience, cancel := context.WithTimeout(command.Context(), 5*mcpPollInterval)
		defer cancel()
		lock := dir.lock()
		defer lock.Close()
		if _, err := lock.TryLockContext(patience, mcpPollInterval/10); errors.Is(err, context.DeadlineExceeded) {
			return contract.ErrAlreadyExists.Errorf("an MCP server runs in the background already").
				Suggest("See `abx mcp status`, and end it with `abx mcp stop`. For a second one, set ABX_MCP_RUNTIME_DIR.")
		} else if err = cmp.Or(err, dir.removeRecord()); err != nil {
			return err
		}
		log, err := os.OpenFile(dir.logFile(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		defer log.Close()
		if err := debug.SetCrashOutput(log, debug.CrashOptions{}); err != nil {
			return err
		}
		ctx, stop := context.WithCancel(command.Context())
		defer stop()
		// The log comes first, since writes to the starter fail once it has gone.
		server := &app{stdin: a.stdin, stdout: log, stderr: io.MultiWriter(log, starter), mcpListening: func(url string) error {
			if err := dir.announce(url, stop); err != nil {
				return err
			}
			_, err := fmt.Fprintln(starter, mcpReadyLine)
			return err
		}}
		return exitStatus(server.run(ctx, args))
	}}
}

// announce writes the record, and calls stop once that has been removed.
func (d mcpRuntime) announce(url string, stop func()) error {
	record, err := json.Marshal(mcpRecord{mcpRecordVersion, os.Getpid(), url, time.Now().UTC().Truncate(time.Second)})
	if err != nil {
		return err
	}
	if err := wholefile.Write(d.recordFile(), bytes.NewReader(record), 0o600); err != nil {
		return err
	}
	go func() {
		for range time.Tick(mcpPollInterval) {
			if _, err := os.Stat(d.recordFile()); errors.Is(err, fs.ErrNotExist) {
				stop()
				return
			}
		}
	}()
	return nil
}

func (a *app) mcpStatusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Say whether an MCP server runs in the background, and where", Args: cobra.NoArgs, Example: "  abx mcp status --json"}
	return a.configured(command, func(*cobra.Command, []string) error {
		s, err := a.mcpRuntime().status()
		switch {
		case err != nil:
			return err
		case !s.Running:
			return a.show(s, row("state", "stopped"))
		case s.URL == "":
			return a.show(s, row("state", "starting or stopping"), row("log", s.Log))
		}
		return a.show(s, row("state", "running"), row("url", s.URL), row("pid", s.PID), row("started", s.StartedAt.Format(time.RFC3339)), row("log", s.Log))
	})
}

func (a *app) mcpStopCommand() *cobra.Command {
	command := &cobra.Command{Use: "stop", Short: "End the MCP server in the background, and the sandboxes that it created", Args: cobra.NoArgs, Example: "  abx mcp stop"}
	timeout := duration(time.Minute)
	command.Flags().Var(&timeout, "timeout", "how long to wait for it")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx, cancel := timeout.limit(command.Context())
		defer cancel()
		dir := a.mcpRuntime()
		before, _ := dir.status() // a record that cannot be read is removed all the same
		for wasRunning := false; ; wasRunning = true {
			running, err := dir.isRunning()
			if err != nil {
				return err
			} else if !running {
				if !wasRunning {
					a.note("No MCP server runs in the background.")
				}
				return a.show(map[string]bool{"stopped": wasRunning})
			}
			// Each time, since a server that is starting has yet to write it.
			if err := dir.removeRecord(); err != nil {
				return err
			}
			select {
			case <-time.After(mcpPollInterval / 4):
			case <-ctx.Done():
				return contract.AsError(fmt.Errorf("the MCP server has not ended yet: %w", ctx.Err())).
					Suggest(fmt.Sprintf("See %s. Its process id is %d.", dir.logFile(), before.PID))
			}
		}
	}
	return command
}
