package remote

import (
	"context"
	"errors"
	"strings"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const quotedBytes = 2000

// WithPackages has pip install Python packages in the sandbox before the function runs, for the
// programs that it starts. Each is a requirement such as "pandas>=2", or the path of a wheel in the
// sandbox. Those that are there already are left alone. If one cannot be installed, the function does not run.
func WithPackages(packages ...string) Option {
	return func(o *options) { *o.packages = append(*o.packages, packages...) }
}

func checkPackages(packages []string) error {
	for _, name := range packages {
		if name = strings.TrimSpace(name); name == "" || name[0] == '-' {
			return contract.ErrInvalidArgument.Errorf("%q is no package", name).
				Suggest(`Write one like "pandas>=2", and give pip's options as variables of the sandbox, such as PIP_INDEX_URL.`)
		}
	}
	return nil
}

func install(ctx context.Context, sb *client.Sandbox, packages []string) error {
	if len(packages) == 0 {
		return nil
	}
	const withPython = `python=$(command -v python3 || echo python); exec "$python" -m pip install --quiet --no-input -- "$@"`
	cmd := sb.Command(ctx, "sh", append([]string{"-c", withPython, "sh"}, packages...)...)
	// Debian's pip guards the system's packages, which in a sandbox are disposable. Older pips refuse the flag.
	cmd.Env = []string{"PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_DISABLE_PIP_VERSION_CHECK=1"}
	output, err := cmd.CombinedOutput()
	if _, failed := errors.AsType[*client.ExitError](err); !failed {
		return err
	}
	said := strings.ToValidUTF8(string(output[max(0, len(output)-quotedBytes):]), "")
	return contract.ErrExecution.Errorf("pip cannot install the packages: %s", strings.TrimSpace(said)).
		Suggest("Check their names, and that the sandbox has Python with pip and can reach the index.")
}
