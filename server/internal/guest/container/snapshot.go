package container

import (
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/rootdiff"
)

// This file has the stages by which a platform without snapshots of its own gets them.

const (
	baselineFile = control.InjectedDir + "/baseline"
	restoredFile = control.InjectedDir + "/restored"
	// restoreTimeout is as long as a provider waits for a sandbox to start.
	restoreTimeout = 10 * time.Minute
)

// track is the container's first process, until it becomes the server.
func track(args []string) error {
	baseline, err := rootdiff.NewBaseline("/")
	if err != nil {
		return err
	}
	file, err := os.Create(baselineFile + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(baseline.Write(file), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), baselineFile); err != nil {
		return err
	}
	if slices.Contains(args, control.RestoreArg) {
		if err := awaitFile(restoredFile); err != nil {
			return err
		}
	}
	return unix.Exec(control.InjectedServer, []string{control.InjectedServer, "serve"}, os.Environ())
}

func awaitFile(path string) error {
	for began := time.Now(); ; time.Sleep(pollInterval) {
		if _, err := os.Stat(path); err == nil || time.Since(began) > restoreTimeout {
			return err
		}
	}
}

func save([]string) error {
	file, err := os.Open(baselineFile)
	if err != nil {
		return err
	}
	defer file.Close()
	baseline, err := rootdiff.ReadBaseline(file)
	if err != nil {
		return err
	}
	return rootdiff.Save(os.Stdout, "/", baseline)
}

// restore does its work once, though a create that is repeated runs it again.
func restore([]string) error {
	if err := awaitFile(baselineFile); err != nil {
		return err
	}
	lock, err := os.Open(baselineFile)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	if _, err := os.Stat(restoredFile); err == nil {
		return nil
	}
	if err := rootdiff.Restore(os.Stdin, "/"); err != nil {
		return err
	}
	return os.WriteFile(restoredFile, nil, 0o644)
}
