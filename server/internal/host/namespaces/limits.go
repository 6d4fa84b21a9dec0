package namespaces

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/host/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
)

// limit makes the sandbox's cgroups, and adds to files those that its server needs.
func (s *sandbox) limit(ctx context.Context, files *builder.Files) (err error) {
	asked := s.description.GetLimits()
	limits := cgroup.Limits{CPUs: asked.GetCpus(), MemoryBytes: asked.GetMemoryMib() << 20, Processes: asked.GetProcesses()}
	if s.group, err = cgroup.Plan(ctx, s.unitName(), limits); err != nil {
		return err
	}
	list := strings.Join(s.group.Dirs(), "\n")
	if err := os.WriteFile(filepath.Join(s.description.GetDir(), cgroupsFile), []byte(list), 0o600); err != nil {
		return err
	}
	if err := s.group.Make(); err != nil {
		return err
	}
	files.Cgroups, files.OOMEvents, err = s.group.Open()
	return err
}

// unitName names the sandbox's cgroup, and its systemd scope.
func (s *sandbox) unitName() string { return "abx-" + s.description.GetId() }

func unenforceable(err error) error {
	if err == nil || errors.Is(contract.AsError(err), contract.ErrDiskFull) {
		return err
	}
	cure := "Limits need root, a systemd user session, or a cgroup v2 that is delegated to this user, as in a service with Delegate=yes."
	if lack, ok := errors.AsType[*cgroup.MissingController](err); ok {
		cure = lack.Cure()
	}
	return contract.ErrFeatureNotSupported.Errorf("the limits cannot be enforced on this machine: %w", err).
		Suggest(cure + " Or leave the limit out, or use the docker provider.")
}
