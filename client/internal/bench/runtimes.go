//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const crunName, bubblewrapName = "crun", "bubblewrap"

// systemLinks are the host's links into /usr by their paths, such as /lib64.
func systemLinks() map[string]string {
	links := map[string]string{}
	for _, path := range []string{"/bin", "/sbin", "/lib", "/lib64"} {
		if target, err := os.Readlink(path); err == nil {
			links[path] = target
		}
	}
	return links
}

// runRival times a program that must succeed. Its complaints go straight to standard error, since a pipe would add to its time.
func runRival(argv ...string) (time.Duration, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	took, err := timed(cmd.Run)()
	if err != nil {
		return 0, fmt.Errorf("%s: %w", argv[0], err)
	}
	return took, nil
}

// bubblewrap runs `true` in new namespaces. It returns nil if that does not work here.
func bubblewrap() contestant {
	argv := []string{"bwrap", "--unshare-all", "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"}
	for path, target := range systemLinks() {
		argv = append(argv, "--symlink", target, path)
	}
	argv = append(argv, "true")
	run := func() (time.Duration, error) { return runRival(argv...) }
	if _, err := run(); err != nil {
		log.Print("bench: going on without bubblewrap: ", err)
		return nil
	}
	return run
}

// crun runs `true` in a container, for as many callers at once as it was given clients. It
// returns nil if that does not work here.
func (b *bench) crun(clients int) contestant {
	threads := make(crunThreads)
	bundle, err := os.MkdirTemp(b.dir, "bundle")
	for n := 0; n < clients && err == nil; n++ {
		err = threads.add()
	}
	if err == nil {
		_, err = threads.run("crun", "spec", "--bundle", bundle)
	}
	if err == nil {
		err = completeBundle(bundle)
	}
	var serial atomic.Int64
	run := func() (time.Duration, error) {
		// A default sandbox has no cgroup either.
		return threads.run("crun", "--cgroup-manager=disabled", "--root", filepath.Join(bundle, "state"), "run", "--bundle", bundle, fmt.Sprint("bench-", serial.Add(1)))
	}
	if err == nil {
		_, err = run()
	}
	if err != nil {
		log.Print("bench: going on without crun: ", err)
		return nil
	}
	return run
}

// completeBundle gives what `crun spec` wrote the host's /usr, and `true` to run without a terminal.
func completeBundle(bundle string) error {
	root, file := filepath.Join(bundle, "rootfs"), filepath.Join(bundle, "config.json")
	for _, dir := range []string{"usr", "dev", "proc", "sys"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			return err
		}
	}
	for path, target := range systemLinks() {
		if err := os.Symlink(target, filepath.Join(root, path)); err != nil {
			return err
		}
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var config map[string]any
	if err := json.Unmarshal(text, &config); err != nil {
		return err
	}
	process, hasProcess := config["process"].(map[string]any)
	mounts, hasMounts := config["mounts"].([]any)
	if !hasProcess || !hasMounts {
		return errors.New("`crun spec` wrote no process or no mounts")
	}
	process["terminal"], process["args"] = false, []string{"true"}
	config["mounts"] = append(mounts, map[string]any{"destination": "/usr", "type": "bind", "source": "/usr", "options": []string{"rbind", "ro"}})
	if text, err = json.Marshal(config); err != nil {
		return err
	}
	return os.WriteFile(file, text, 0o600)
}

// crunThreads take work to threads that see only cgroup v2, because crun refuses a host with both
// versions. They stay in their namespaces, so entering those is no part of crun's time.
type crunThreads chan func()

func (c crunThreads) add() error {
	entered := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() { // /proc/self shows the main thread's namespaces, so take another
			entered <- c.add()
			runtime.UnlockOSThread()
			return
		}
		// The thread never ends, since that would kill any daemon that it has started earlier.
		entered <- showOnlyCgroup2()
		for work := range c {
			work()
		}
	}()
	return <-entered
}

func (c crunThreads) run(argv ...string) (took time.Duration, err error) {
	done := make(chan struct{})
	c <- func() {
		defer close(done)
		took, err = runRival(argv...)
	}
	<-done
	return took, err
}

// showOnlyCgroup2 changes what the calling thread and its children see, and nothing else.
func showOnlyCgroup2() error {
	const path = "/sys/fs/cgroup"
	// Without a cgroup namespace, a new mount would reset the options of the machine's own.
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("make a mount namespace, which takes root: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	var shown unix.Statfs_t
	if err := unix.Statfs(path, &shown); err != nil || shown.Type == unix.CGROUP2_SUPER_MAGIC {
		return err
	}
	if err := unix.Mount("cgroup2", path, "cgroup2", 0, ""); err != nil {
		return fmt.Errorf("mount cgroup2: %w", err)
	}
	return nil
}
