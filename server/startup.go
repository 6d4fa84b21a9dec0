package server

import (
	"bytes"
	"context"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

const (
	readyLimit  = 90 * time.Second
	quotedBytes = 1000
)

// startup is what a template runs before its sandbox is ready. Either may be empty.
type startup struct{ start, ready string }

// readStartup reads a template's commands. One that only starts or probes the server is
// not run, since this is that server: its flags are added to cmd's.
func (s *Server) readStartup(cmd *cobra.Command) (startup, error) {
	u := startup{strings.TrimSpace(os.Getenv(control.StartEnv)), strings.TrimSpace(os.Getenv(control.ReadyEnv))}
	if _, ours := ownArguments(u.ready); ours {
		u.ready = ""
	}
	args, ours := ownArguments(u.start)
	if !ours {
		return u, nil
	}
	u.start = ""
	given := s.serveCommand().Flags()
	if err := given.Parse(args); err != nil {
		return u, contract.ErrTemplateParse.Errorf("start_cmd: %w", err)
	}
	// Where the server listens is for the provider to say.
	for _, name := range []string{commandsKey, policyKey, presetKey, baseDirKey, envdPortKey, codePortKey} {
		if flag := given.Lookup(name); flag.Changed {
			if err := cmd.Flags().Set(name, flag.Value.String()); err != nil {
				return u, err
			}
		}
	}
	return u, nil
}

func ownArguments(line string) (args []string, ours bool) {
	words, err := policy.SplitCommand(strings.TrimPrefix(line, "exec "))
	if err != nil || len(words) == 0 || strings.ContainsAny(line, "&|;$<>`\n") {
		return nil, false
	}
	return words[1:], slices.Contains([]string{layout.ServerName, layout.ServerAlias}, path.Base(words[0]))
}

// run returns when the sandbox is ready, or with the reason why it will not be.
func (u startup) run(ctx context.Context, a *app.App) error {
	refuse := func(format string, args ...any) error {
		return contract.ErrSandboxCreation.Errorf(format, args...).Suggest("Mend start_cmd or ready_cmd in template.yaml, and build the template again.")
	}
	var started *process.Process
	if u.start != "" {
		var err error
		started, err = a.Processes.Start(process.Spec{
			Kind: string(contract.EndpointProcessStart), Label: u.start, Recorded: true, Argv: []string{"sh", "-c", u.start}, Account: a.Account, MergeOutput: true,
		})
		if err != nil {
			return refuse("start_cmd cannot be run: %w", err)
		}
	}
	if u.ready == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, readyLimit)
	defer cancel()
	runner := tool.Runner{Processes: a.Processes, Account: a.Account}
	var said []byte
	for pause := 5 * time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 250*time.Millisecond) {
		result, err := runner.Run(ctx, process.Spec{Argv: []string{"sh", "-c", u.ready}, MergeOutput: true}, quotedBytes)
		switch {
		case ctx.Err() != nil:
			continue
		case err != nil:
			return refuse("ready_cmd cannot be run: %w", err)
		case result.Exit.Code == 0:
			return nil
		}
		said = result.Stdout
		if started != nil {
			if exit, ended := started.Exit(); ended && exit.Code != 0 {
				return refuse("start_cmd ended with %v: %s", exit, lastOutput(ctx, started))
			}
		}
		time.Sleep(pause)
	}
	return refuse("ready_cmd did not succeed within %v: %s", readyLimit, bytes.TrimSpace(bytes.ToValidUTF8(said, nil)))
}

func lastOutput(ctx context.Context, ended *process.Process) (output []byte) {
	first, end := ended.Retained()
	reader := ended.Follow(max(first, end-quotedBytes))
	defer reader.Close()
	for reader.Offset() < end {
		chunk, err := reader.Next(ctx)
		if err != nil {
			break
		}
		output = append(output, chunk.Data...)
	}
	return bytes.TrimSpace(bytes.ToValidUTF8(output, nil))
}
