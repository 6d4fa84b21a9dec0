package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/engine/git"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const (
	maxScriptSeconds = 300
	// maxInlineScript is about the longest argument that the kernel passes.
	maxInlineScript = 128<<10 - 1
)

// CodeRun runs a script in a new interpreter.
func (s *Service) CodeRun(ctx context.Context, in *abxv1.CodeRunRequest) (*abxv1.CodeRunResponse, error) {
	call := admission.From(ctx)
	language := strings.ToLower(cmp.Or(in.GetLanguage(), "python"))
	argv := map[string][]string{"python": {"python3", "-c"}, "node": {"node", "-e"}, "bash": {"bash", "-c"}}[language]
	if argv == nil {
		return nil, contract.ErrInvalidArgument.Errorf("language must be python, node or bash")
	}
	if err := call.Language(language); err != nil {
		return nil, err
	}
	if _, err := call.Command(argv, nil, ""); err != nil {
		return nil, err
	}
	spec := process.Spec{
		Kind: string(call.Endpoint.ID), Label: argv[0], Starter: call.Identity.ID, Recorded: true, Argv: append(argv, in.GetCode()),
		Timeout: seconds(min(call.Clamp(limits.TimeoutSeconds, float64(in.GetTimeout()), limits.DefaultCodeRunTimeout), maxScriptSeconds)),
	}
	if len(in.GetCode()) > maxInlineScript {
		script, err := s.saveScript(ctx, in.GetCode())
		if err != nil {
			return nil, err
		}
		defer os.Remove(script)
		spec.Argv = []string{argv[0], script}
	}
	start := time.Now()
	result, err := s.tools.Run(ctx, spec, int(call.Limit(limits.MaxOutputBytes)))
	if err == nil && result.TimedOut() {
		err = timedOut(contract.ErrToolTimeout, spec, result)
	}
	return &abxv1.CodeRunResponse{
		Stdout: result.Stdout, Stderr: result.Stderr, ExitCode: tool.ExitCode(result.Exit), Truncated: flag(result.Truncated),
		StillWriting: flag(result.Exit.StillWriting),
		Language:     language, ExecutionTimeMs: round(time.Since(start).Seconds()*1000, 2),
		SecurityNote: "The script ran with the rights of any other command in this sandbox.",
	}, err
}

func (s *Service) saveScript(ctx context.Context, code string) (string, error) {
	dir, err := filepath.EvalSymlinks(os.TempDir())
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "abx-script-"+rand.Text())
	_, err = files.Write(ctx, path, strings.NewReader(code), files.WriteOptions{Owner: s.config.Account, Mode: new(uint32(0o600)), CreateOnly: true})
	return path, err
}

// repository admits a directory of a work tree. If the tree reaches outside the
// allowed paths, only narrows git to that directory.
func (s *Service) repository(ctx context.Context, raw string) (repository git.Repository, root string, only []string, err error) {
	call := admission.From(ctx)
	repository.Tools = s.tools
	if repository.Dir, err = call.Path(admission.Read, cmp.Or(raw, ".")); err != nil {
		return repository, "", nil, err
	}
	if root, err = repository.Root(ctx); err == nil && s.config.Gate.Check(call.Identity, call.Endpoint.ID, admission.Read, root) != nil {
		only = []string{"."}
	}
	return repository, root, only, err
}

// GitStatus lists the changed files that the caller may see.
func (s *Service) GitStatus(ctx context.Context, in *abxv1.GitStatusRequest) (*abxv1.GitStatusResponse, error) {
	repository, root, only, err := s.repository(ctx, in.GetPath())
	if err != nil {
		return nil, err
	}
	branch, changes, err := repository.Status(ctx, only)
	reply := &abxv1.GitStatusResponse{Branch: text(branch), Clean: len(changes) == 0}
	for _, change := range changes {
		if !admission.From(ctx).Allows(filepath.Join(root, change.Path)) {
			continue
		}
		if change.From != "" {
			change.Path = change.From + " -> " + change.Path
		}
		reply.Files = append(reply.Files, &abxv1.GitFile{Path: text(change.Path), Status: change.Status})
	}
	return reply, err
}

// GitDiff returns a patch that holds no denied file.
func (s *Service) GitDiff(ctx context.Context, in *abxv1.GitDiffRequest) (*abxv1.GitDiffResponse, error) {
	call := admission.From(ctx)
	repository, root, only, err := s.repository(ctx, in.GetPath())
	if err != nil {
		return nil, err
	}
	if file := in.GetFile(); file != "" {
		if !filepath.IsAbs(file) {
			file = filepath.Join(repository.Dir, file)
		}
		if file, err = call.LinkPath(admission.Read, file); err != nil {
			return nil, err
		}
		if slices.Contains(strings.Split(in.GetFile(), "/"), "..") {
			return nil, contract.ErrInvalidArgument.Errorf("file must not have a .. segment")
		}
		only = []string{file}
	} else if len(call.Rule.Paths.Deny) > 0 {
		return nil, contract.ErrPathDenied.Errorf("under deny rules a diff must name a file").Suggest("Name it in file.")
	}
	diff, err := repository.Diff(ctx, in.GetStaged(), only)
	if slices.ContainsFunc(diff.Files, func(path string) bool { return !call.Allows(filepath.Join(root, path)) }) {
		return nil, contract.ErrPathDenied.Errorf("the diff holds a denied file")
	}
	return &abxv1.GitDiffResponse{
		Diff:  diff.Patch,
		Stats: &abxv1.GitDiffStats{FilesChanged: int32(len(diff.Files)), Insertions: int32(diff.Insertions), Deletions: int32(diff.Deletions)},
	}, err
}
