package imagebuild

import (
	"context"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/serverbin"
	"github.com/agent-sandbox-go/abx/contract"
)

// server returns the path of the image's server: the template's own, compiled, or abx-server.
func (e Engine) server(ctx context.Context, b Build, arch, scratch string) (string, error) {
	if !b.has(catalog.GoCommands) {
		return serverbin.FindFor(e.Settings(contract.ConfigServerBinary), e.Settings(contract.ConfigHome), arch)
	}
	target := build.Default
	target.GOOS, target.GOARCH, target.CgoEnabled = "linux", arch, false
	program, err := target.ImportDir(b.Dir, 0)
	if err != nil || !program.IsCommand() {
		return "", contract.ErrTemplateParse.Errorf("the Go files in %s are not one program", b.Dir).Suggest("Put them all in package main.")
	}
	run := func(stdout *strings.Builder, args ...string) error {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Dir, cmd.Env = b.Dir, append(os.Environ(), "GOOS=linux", "GOARCH="+arch, "CGO_ENABLED=0")
		if stdout != nil {
			cmd.Stdout = stdout
		}
		return e.run(ctx, cmd, "Mend what the output names. To use a checkout of abx, set GOWORK to its go.work.")
	}
	var workspace strings.Builder
	if err := run(&workspace, "env", "GOWORK"); err != nil {
		return "", err
	}
	output := filepath.Join(scratch, "server")
	args := []string{"build", "-ldflags=-s -w", "-o", output}
	if file := strings.TrimSpace(workspace.String()); (file == "" || file == "off") && !b.has("go.sum") {
		args = append(args, "-mod=mod") // a new template has yet to get its sums
	}
	// Named by its files, the program builds in a workspace that does not list its module.
	for _, file := range program.GoFiles {
		args = append(args, "./"+file)
	}
	return output, run(nil, args...)
}
