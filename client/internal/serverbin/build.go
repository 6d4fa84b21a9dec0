package serverbin

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	serverModule  = "github.com/agent-sandbox-go/abx/server"
	serverPackage = serverModule + "/cmd/" + serverName
)

// builtServer is where [Build] puts this release's server.
func builtServer(home, arch string) string {
	return filepath.Join(home, "bin", serverName+"-"+contract.Version+"-linux-"+arch)
}

// Build compiles this release's server for linux/arch with the user's Go, and returns
// its path under home. In a workspace that has the server's source, it compiles that.
func Build(ctx context.Context, home, arch string) (string, error) {
	if arch == "" || strings.Trim(arch, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return "", contract.ErrInvalidArgument.Errorf("%q is no architecture", arch).Suggest("Give Go's name for it, such as amd64 or arm64.")
	}
	target := builtServer(home, arch)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return "", contract.AsError(err)
	}
	scratch, err := os.MkdirTemp(filepath.Dir(target), "build")
	if err != nil {
		return "", contract.AsError(err)
	}
	defer os.RemoveAll(scratch)

	tool := goTool{arch: arch}
	output := filepath.Join(scratch, serverName)
	steps := [][]string{{"build", "-trimpath", "-ldflags=-s -w", "-o", output, serverPackage}}
	if isMain, _ := tool.run(ctx, "list", "-m", "-f", "{{.Main}}", serverModule); isMain != "true" {
		// `go install` refuses GOBIN when it cross-compiles, so build in a scratch module instead.
		tool.module = scratch
		steps = append([][]string{{"mod", "init", "setup"}, {"get", serverPackage + "@" + contract.Version}}, steps...)
	}
	for _, step := range steps {
		if _, err := tool.run(ctx, step...); err != nil {
			return "", err
		}
	}
	if err := os.Rename(output, target); err != nil {
		return "", contract.AsError(err)
	}
	return target, nil
}

// goTool runs the go command for a static Linux build.
type goTool struct {
	arch string
	// module is a directory to work in, apart from any workspace. Empty means the current one.
	module string
}

func (g goTool) run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = g.module
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+g.arch)
	if g.module != "" {
		cmd.Env = append(cmd.Env, "GOWORK=off")
	}
	output, err := cmd.CombinedOutput()
	output = bytes.TrimSpace(output)
	if err != nil {
		return "", contract.ErrConfig.Errorf("go %s: %w\n%s", args[0], err, output).
			Suggest("This needs Go on PATH, and the source of " + serverModule + " " + contract.Version + ". Or name a static Linux server in ABX_SERVER_BINARY.")
	}
	return string(output), nil
}
