package supervisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/cgroup"
	"github.com/agent-sandbox-go/abx/server/internal/layer"
)

// cgroupsFile lists a sandbox's cgroups, a line each, from before they are made.
const cgroupsFile = "cgroups"

// sweep removes what dead sandboxes, ended forks and unfinished snapshots have left.
func sweep(dirs []string) error {
	var errs []error
	for _, dir := range dirs {
		lock, err := lockDir(dir, unix.LOCK_EX|unix.LOCK_NB)
		if err != nil {
			continue // it is in use, or gone
		}
		if _, err := os.Lstat(filepath.Join(dir, control.ManifestFile)); errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, removeDir(dir))
		}
		lock.Close()
	}
	return errors.Join(errs...)
}

// lockDir fails if the directory was removed or replaced before the lock was had.
func lockDir(dir string, how int) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err = errors.Join(unix.Flock(int(file.Fd()), how), unix.Fstat(int(file.Fd()), &stat)); err == nil && stat.Nlink == 0 {
		err = fs.ErrNotExist
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func removeDir(dir string) error {
	_ = os.Remove(filepath.Join(dir, control.RecordFile)) // or the lock would make it look alive
	if listed, err := os.ReadFile(filepath.Join(dir, cgroupsFile)); err == nil && len(listed) > 0 {
		if err := cgroup.Remove(context.Background(), strings.Split(string(listed), "\n")); err != nil {
			return err
		}
	}
	return layer.Remove(dir)
}
