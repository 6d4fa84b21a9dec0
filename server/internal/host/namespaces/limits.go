package namespaces

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
	"github.com/agent-sandbox-go/abx/server/internal/host/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/host/namespaces/builder"
)

func (s *sandbox) needsCgroups() bool {
	limits := s.description.GetLimits()
	return limits.GetCpus() > 0 || limits.GetMemoryMib() > 0 || limits.GetProcesses() > 0
}

// checkDiskLimit refuses a disk that could use up the memory in which its files are kept.
func checkDiskLimit(limits *controlv1.Limits) error {
	if limits.GetDiskMib() == 0 {
		return nil
	}
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return err
	}
	room, whose := int64(host.Totalram)*int64(host.Unit)>>20/2, "half of this machine's memory"
	if limits.GetMemoryMib() > 0 && limits.GetMemoryMib() < room {
		room, whose = limits.GetMemoryMib(), "the sandbox's memory limit"
	}
	if limits.GetDiskMib() > room {
		return contract.ErrFeatureNotSupported.Errorf("a local sandbox keeps a limited disk in memory, and %d MiB is more than %s, %d MiB", limits.GetDiskMib(), whose, room).
			Suggest("Ask for a smaller disk. Or leave the limit out, and put ABX_HOME on a file system of that size.")
	}
	return nil
}

// makeCgroups makes the sandbox's cgroups, and adds their entrances to files.
func (s *sandbox) makeCgroups(ctx context.Context, files *builder.Files) (err error) {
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
	opened, err := s.group.Open()
	files.ServerCgroups, files.CommandCgroups, files.OOMEvents = opened.Server, opened.Commands, opened.OOMEvents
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
