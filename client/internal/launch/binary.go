package launch

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	serverName    = "abx-server"
	installServer = "CGO_ENABLED=0 go install github.com/agent-sandbox-go/abx/server/cmd/abx-server@" + contract.Version
)

// FindServer returns the absolute path of abx-server: the one that is named, if any;
// else this program, if it has called embedded.Main; else the one beside it or on PATH.
func FindServer(named string) (string, error) {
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

// CheckStatic refuses a server that could not run in any image of the Go architecture arch.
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
	if machine, known := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]; known && file.Machine != machine {
		return refuse("it is not built for " + arch)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return refuse("it is linked dynamically")
	}
	return nil
}
