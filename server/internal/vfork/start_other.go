//go:build !amd64 && !arm64

package vfork

import (
	"errors"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// forking is held while this process has a child's limit as its own, for the child to inherit.
var forking sync.Mutex

func start(path string, argv []string, attr *Attr) (p Process, err error) {
	if attr.Namespaces != 0 || attr.Capabilities != nil || attr.UserNamespace != nil || attr.Cgroup != nil || attr.CgroupEntrances != nil || attr.Filter != nil {
		return p, errors.New("sandboxes run on amd64 and arm64 only")
	}
	forking.Lock()
	defer forking.Unlock()
	var own unix.Rlimit
	if attr.FileLocks != 0 && unix.Getrlimit(unix.RLIMIT_LOCKS, &own) == nil &&
		unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: attr.FileLocks, Max: own.Max}) == nil {
		defer func() { _ = unix.Setrlimit(unix.RLIMIT_LOCKS, &own) }()
	}
	p.PID, err = syscall.ForkExec(path, argv, &syscall.ProcAttr{
		Dir: attr.Dir, Env: attr.Env, Files: attr.Files,
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: attr.OwnsTerminal, Credential: attr.Credential, PidFD: &p.PIDFD},
	})
	return p, err
}
