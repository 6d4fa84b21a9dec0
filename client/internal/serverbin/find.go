// Package serverbin finds the abx-server program on this machine, or builds it.
package serverbin

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	serverName    = "abx-server"
	installServer = "CGO_ENABLED=0 go install github.com/agent-sandbox-go/abx/server/cmd/abx-server@" + contract.Version
)

// Find returns the absolute path of abx-server: the first of the one that is named, this
// program itself if it has called embedded.Main, the one beside this program, and the one on PATH.
func Find(named string) (string, error) {
	if named != "" {
		path, err := exec.LookPath(named)
		if err != nil {
			return "", contract.ErrConfig.Errorf("the server binary cannot be run: %w", err).
				Suggest("Correct ABX_SERVER_BINARY, or the option that names it.")
		}
		return filepath.Abs(path)
	}
	if self, err := os.Executable(); err == nil {
		if os.Getenv(control.EmbeddedEnv) == strconv.Itoa(os.Getpid()) {
			return self, nil
		}
		if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), serverName)); err == nil {
			return beside, nil
		}
	}
	path, err := exec.LookPath(serverName)
	if err != nil {
		return "", contract.ErrConfig.Errorf("%s is neither beside this program nor on PATH", serverName).
			Suggest("Call embedded.Main() first in main (package github.com/agent-sandbox-go/abx/server/embedded), or run `" + installServer + "`.")
	}
	return filepath.Abs(path)
}

// FindFor returns a server that can run in any image of the Go architecture arch:
// the first of the one that is named, that of [Find], and the one built under home.
func FindFor(named, home, arch string) (string, error) {
	if named != "" {
		// Find is not used here: it wants a program that this machine can run, which this need not be.
		return named, CheckStatic(named, arch)
	}
	path, err := Find("")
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

// CheckStatic refuses a server that is not a statically linked Linux program for the Go
// architecture arch. Only such a program runs in every image.
func CheckStatic(path, arch string) error {
	refuse := func(cause string) error {
		return contract.ErrConfig.Errorf("%s cannot go into an image: %s", path, cause).
			Suggest("Build it with CGO_ENABLED=0 GOOS=linux GOARCH=" + arch + ", or name such a build in ABX_SERVER_BINARY.")
	}
	file, err := elf.Open(path)
	if err != nil {
		return refuse("it is not a Linux program (" + err.Error() + ")")
	}
	defer file.Close()
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	if machine, known := machines[arch]; known && file.Machine != machine {
		return refuse("it is not built for " + arch)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return refuse("it is linked dynamically")
	}
	return nil
}
