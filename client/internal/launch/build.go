package launch

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	serverModule  = "github.com/agent-sandbox-go/abx/server"
	serverPackage = serverModule + "/cmd/" + serverName
)

// builtServer is where [BuildServer] puts this release's server.
func builtServer(home, arch string) string {
	return filepath.Join(home, "bin", serverName+"-"+contract.Version+"-linux-"+arch)
}

// FindServerFor returns a server that can run in any image of the Go architecture arch:
// the one that is named, if any; else that of [FindServer], or the one built under home.
func FindServerFor(named, home, arch string) (string, error) {
	if named != "" {
		// It need not be a program that this machine can run.
		return named, CheckStatic(named, arch)
	}
	path, err := FindServer("")
	if err == nil {
		err = CheckStatic(path, arch)
	}
	if err == nil {
		return path, nil
	}
	if built := builtServer(home, arch); CheckStatic(built, arch) == nil {
		return built, nil
	}
	remedy := "Run `abx provider setup --arch " + arch + "`, which builds one with your Go, or name one in ABX_SERVER_BINARY."
	if path != "" && arch == runtime.GOARCH && runtime.GOOS == "linux" {
		remedy += " Or build " + filepath.Base(path) + " with CGO_ENABLED=0."
	}
	return "", contract.ErrConfig.Errorf("there is no static %s for linux/%s: %s", serverName, arch, contract.AsError(err).Message).Suggest(remedy)
}

// BuildServer compiles this release's server for linux/arch with the user's Go, and returns
// its path under home. In a workspace that has the server's source, it compiles that.
func BuildServer(ctx context.Context, home, arch string) (string, error) {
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

	tool, output := goTool{arch: arch}, filepath.Join(scratch, serverName)
	steps := [][]string{{"build", "-trimpath", "-ldflags=-s -w", "-o", output, serverPackage}}
	if isMain, _ := tool.run(ctx, "list", "-m", "-f", "{{.Main}}", serverModule); isMain != "true" {
		// `go install` cannot be told where to put a program for another system.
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

type goTool struct {
	arch string
	// module is a directory to work in, apart from any workspace. Empty means the current one.
	module string
}

func (g goTool) run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Env = g.module, append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+g.arch)
	if g.module != "" {
		cmd.Env = append(cmd.Env, "GOWORK=off")
	}
	output, err := cmd.CombinedOutput()
	if output = bytes.TrimSpace(output); err != nil {
		return "", contract.ErrConfig.Errorf("go %s: %w\n%s", args[0], err, output).
			Suggest("This needs Go on PATH, and the source of " + serverModule + " " + contract.Version + ". Or name a static Linux server in ABX_SERVER_BINARY.")
	}
	return string(output), nil
}
