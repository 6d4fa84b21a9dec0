package client

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// runner returns the command that runs a file of a language, and that file's extension.
func runner(language string) (argv []string, extension string) {
	switch strings.ToLower(strings.TrimSpace(language)) {
	case "", "python", "python3", "py":
		return []string{"python3", "-u"}, ".py"
	case "javascript", "js", "node":
		return []string{"node"}, ".js"
	case "typescript", "ts":
		return []string{"node", "--experimental-strip-types", "--no-warnings"}, ".ts"
	case "bash", "sh", "shell":
		return []string{"bash"}, ".sh"
	case "r":
		return []string{"Rscript"}, ".R"
	}
	return nil, ""
}

// runOnce runs code as a file, on a sandbox that has no interpreter service.
func (s *Sandbox) runOnce(ctx context.Context, code Code) (*CodeError, error) {
	argv, extension := runner(code.Language)
	if argv == nil {
		return nil, contract.ErrCodeExecution.Errorf("unknown language %q", code.Language).Suggest("Use python, javascript, typescript, bash or r.")
	}
	path := "/tmp/abx-code-" + rand.Text() + extension
	source := strings.ReplaceAll(strings.TrimPrefix(code.Source, "\uFEFF"), "\r\n", "\n")
	if err := s.Files().Write(ctx, path, strings.NewReader(source)); err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killGrace)
		defer cancel()
		_ = s.Files().Remove(ctx, path) // The cell's outcome matters more than a file left in /tmp.
	}()
	cmd := s.Command(ctx, argv[0], append(argv[1:], path)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = code.Env, code.Stdout, code.Stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return &CodeError{Name: "ExitStatus", Value: strconv.Itoa(exit.Code)}, nil
	}
	return nil, err
}
