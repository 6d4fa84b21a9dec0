// Package container is what the server does when a provider has put it into a container
// of someone else's image.
package container

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"strconv"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/oomcount"
)

const usualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Injected reports whether the server is in such a container.
func Injected() bool {
	_, err := os.Lstat(control.InjectedServer)
	return err == nil && os.Getpid() == 1
}

// Adapt fits a launched server's configuration to the container.
func Adapt(config *app.Config) (err error) {
	if config.User == "" {
		config.User = notedUser()
	}
	if err := account.Declare(config.User); err != nil {
		return err
	}
	env := map[string]string{}
	maps.Copy(env, config.ExtraEnv)
	env["PATH"] = cmp.Or(env["PATH"], os.Getenv("PATH"), usualPath) + ":" + control.InjectedDir
	// The engine has set HOME to the home of the server's user, unless the image sets it.
	if home := os.Getenv("HOME"); env["HOME"] == "" && home != "" && home != account.Own().Home {
		env["HOME"] = home
	}
	// A Pod's volume starts out writable by all, and root will run what is in it. Neither step
	// can fail for root, and for anyone else there is no root to protect or to become.
	_ = os.Symlink(path.Base(control.InjectedServer), control.InjectedDir+"/sudo")
	_ = os.Chmod(control.InjectedDir, 0o755)
	config.ExtraEnv, config.Spawn = env, spawn
	config.Workdir, err = workdir(config.Workdir, config.User)
	return err
}

// workdir returns the work directory, and makes it for the user if it is missing. Unless
// asked is absolute, it starts from the image's directory, or else from the user's home.
func workdir(asked, user string) (string, error) {
	who, err := account.Lookup(user)
	if err != nil {
		return "", err
	}
	dir := path.Clean(asked)
	if !path.IsAbs(dir) {
		start, _ := os.Getwd()
		if home, err := os.Stat(who.Home); len(start) <= 1 && err == nil && home.IsDir() {
			start = who.Home
		}
		dir = path.Join("/", start, asked)
	}
	if _, err = os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(dir, 0o755); err == nil && who.Foreign() {
			err = os.Chown(dir, who.UID, who.GID)
		}
	}
	if err != nil {
		return "", contract.ErrInvalidArgument.Errorf("the work directory cannot be made: %w", err).
			Suggest("Name a directory that the image has, or that its user can make.")
	}
	return dir, nil
}

// spawn starts a command whose death at the container's memory limit is reported as such.
func spawn(child *process.Child) (pid int, err error) {
	before := oomKills()
	child.OutOfMemory = func() bool { return oomKills() > before }
	if pid, err = child.Fork(); err == nil {
		// At the limit the kernel kills the largest process, which among many small commands
		// would be the server. This puts every command ahead of it, where that is allowed.
		_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("1000"), 0)
	}
	return pid, err
}

// memoryEvents is the container's file of cgroup v2 or v1. It is nil under a runtime that shows neither.
var memoryEvents = sync.OnceValue(func() *os.File {
	for _, name := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		if file, err := os.Open(name); err == nil {
			return file
		}
	}
	return nil
})

func oomKills() uint64 { return oomcount.Read(memoryEvents()) }
