// Package sudo is the sudo of a sandbox: a link to the server's binary, and the broker in the
// server that it talks to. An ordinary sudo is a set-id program, and those gain nothing under
// no_new_privs, which containers and local sandboxes without accounts have.
//
// The program first asks the broker whether it may go on. It then takes the first of these
// ways that is open to it:
//
//   - It is the wanted account already, or it is a real root. It executes the command.
//   - The sandbox has one id. It starts the command in a user namespace in which that id is the
//     wanted one. Any program could do the same, so this grants nothing.
//   - It hands its descriptors to the broker, which starts the command as root.
//
// In a sandbox with one id, su and runuser are links to it too.
package sudo

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// backgroundEnv tells the copy of sudo that -b has started that it is that copy.
const backgroundEnv = "ABX_SUDO_IN_BACKGROUND"

const usage = `usage: sudo [-bEHnS] [-u USER] [-g GROUP] [-D DIR] [--preserve-env=LIST] [VAR=value] [-i | -s] [--] COMMAND [ARG...]
       sudo -h | -K | -k | -l | -V | -v`

func init() {
	if len(os.Args) == 0 {
		return
	}
	name := filepath.Base(os.Args[0])
	parse, isOurs := parsers[name]
	if !isOurs {
		return
	}
	if err := run(name, parse); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// run returns only if it has started no command.
func run(name string, parse func(args []string) (options, error)) error {
	link, hello, err := dial()
	if err != nil {
		return err
	}
	o, err := parse(os.Args[1:])
	if (err != nil || hello.Refusal != "") && hello.RealSudoMayDecide {
		execRealSudo()
	}
	switch {
	case err != nil:
		return err
	case o.help:
		fmt.Println(usage)
		return nil
	case o.version:
		fmt.Println("Sudo of abx", contract.Version)
		return nil
	case hello.Refusal != "":
		return errors.New(hello.Refusal)
	}
	target, err := findTarget(o, hello.OneID)
	if err != nil {
		return err
	}
	if o.list {
		return list(o.command)
	}
	if len(o.command) == 0 && !o.shell && !o.login {
		if o.needsNoCommand {
			return nil
		}
		return errors.New("name a command\n" + usage)
	}
	env := environment(o, target, hello.Variables, os.Environ())
	if o.background && os.Getenv(backgroundEnv) == "" {
		_, err := syscall.ForkExec(stage.Self, os.Args, &syscall.ProcAttr{Env: append(os.Environ(), backgroundEnv+"=1"), Files: []uintptr{0, 1, 2}})
		return err
	}

	j := newJob(o, target)
	switch {
	case target.UID == os.Geteuid() && target.GID == os.Getegid():
		return j.execute(env)
	case hello.OneID != nil:
		link.Close()
		return j.runInUserNamespace(env)
	case os.Geteuid() == 0:
		j.ChangesIDs = true
		return j.execute(env)
	}
	j.ChangesIDs = true
	return j.runThroughBroker(link, env)
}

// list answers -l.
func list(command []string) error {
	if len(command) == 0 {
		host, _ := os.Hostname()
		fmt.Printf("User %s may run the following commands on %s:\n    (ALL : ALL) NOPASSWD: ALL\n", account.Own().Name, host)
		return nil
	}
	path, err := lookPath(command[0], withSystemDirs(os.Getenv("PATH")))
	if err != nil {
		return err
	}
	fmt.Println(joinWords(append([]string{path}, command[1:]...)))
	return nil
}

// execRealSudo gives way to an installed sudo, which has every option and reads /etc/sudoers.
// It returns if there is none that could work.
func execRealSudo() {
	const real = "/usr/bin/sudo"
	noNewPrivileges, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	info, err := os.Stat(real)
	if err == nil && info.Mode()&os.ModeSetuid != 0 && (noNewPrivileges == 0 || os.Geteuid() == 0) {
		_ = syscall.Exec(real, os.Args, os.Environ()) // or the caller reports its own error
	}
}
