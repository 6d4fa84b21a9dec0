package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/host/events"
	"github.com/agent-sandbox-go/abx/server/internal/host/machine"
)

// Sweep removes those of the directories that dead sandboxes, ended forks and unfinished
// snapshots have left. It spares one that is locked, is a finished snapshot,
// or is a sandbox that is paused on disk and has time left.
func Sweep(driver machine.Driver, dirs ...string) error {
	var errs []error
	for _, dir := range dirs {
		errs = append(errs, sweepOne(driver, dir))
	}
	return errors.Join(errs...)
}

func sweepOne(driver machine.Driver, dir string) error {
	lock, err := lockDir(dir, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return nil //nolint:nilerr // It is in use, or gone.
	}
	defer lock.Close()
	if _, err := os.Lstat(filepath.Join(dir, control.ManifestFile)); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	reason := endedByCrash
	if _, err := os.Lstat(filepath.Join(dir, control.AsleepFile)); err == nil {
		record, err := readRecord(dir)
		if err == nil && time.Now().Before(record.GetDeadline().AsTime()) {
			return nil
		}
		reason = endedByDeadline
	}
	// The record goes first, or with the lock that is held now the sandbox would look alive.
	// A supervisor that ends in good order has removed it.
	if os.Remove(filepath.Join(dir, control.RecordFile)) == nil {
		events.In(dir).End(reason)
	}
	return driver.Remove(dir)
}

// lockDir fails if the directory was removed or replaced before the lock was had.
func lockDir(dir string, how int) (_ *os.File, err error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			file.Close()
		}
	}()
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, err
	}
	if stat.Nlink == 0 {
		return nil, fs.ErrNotExist
	}
	return file, nil
}
