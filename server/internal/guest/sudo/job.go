package sudo

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// jobStage carries out a job in a new process, which already has the rights that it needs.
const jobStage = "__abx-sudo"

// callerDirFD is where that process has the caller's directory, if the broker started it.
const callerDirFD = 3

// job is the last steps before a command, and the command.
type job struct {
	UID, GID int
	Groups   []uint32
	// ChangesIDs says that the process is root, and is to take the ids above.
	ChangesIDs bool
	// HasCallerDir says that [callerDirFD] is open.
	HasCallerDir bool
	Umask        int
	// Dir is entered last. A login shell starts even if it cannot be.
	Dir     string
	IsLogin bool

	argv []string
}

func init() {
	stage.Enter(jobStage, func(args []string) error {
		var j job
		if len(args) < 2 || json.Unmarshal([]byte(args[0]), &j) != nil {
			return errors.New("sudo: no job was given")
		}
		j.argv = args[1:]
		return fmt.Errorf("sudo: %w", j.execute(os.Environ()))
	})
}

func newJob(o options, target account.Account) job {
	// As with any sudo, a lax umask does not make root's files writable by all.
	j := job{UID: target.UID, GID: target.GID, Groups: target.Groups, Umask: unix.Umask(0o022) | 0o022, Dir: o.dir, IsLogin: o.login, argv: o.command}
	if !o.shell && !o.login {
		return j
	}
	shell := shellOf(target.Name)
	if o.login {
		j.Dir = cmp.Or(j.Dir, target.Home)
	} else if !o.shellArgs {
		shell = cmp.Or(os.Getenv("SHELL"), shellOf(account.Own().Name))
	}
	j.argv = []string{cmp.Or(o.shellPath, shell)}
	if o.shellArgs {
		j.argv = append(j.argv, o.command...)
	} else if len(o.command) > 0 {
		j.argv = append(j.argv, "-c", shellLine(o.command))
	}
	return j
}

// shellLine quotes words as sudo does for -s and -i: all is literal, but for a $ and a name.
func shellLine(words []string) string {
	var line strings.Builder
	for _, word := range words {
		if word == "" {
			line.WriteString("''")
		}
		for _, c := range []byte(word) {
			switch {
			case c == '\n':
				line.WriteString("'\n'")
				continue
			case c < 0x80 && c != '_' && c != '-' && c != '$' && (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z'):
				line.WriteByte('\\')
			}
			line.WriteByte(c)
		}
		line.WriteByte(' ')
	}
	return line.String()
}

// stageArgs returns the arguments of [jobStage]. The command's own stay apart, since they need not be UTF-8.
func (j job) stageArgs() []string {
	encoded, _ := json.Marshal(j) // it holds only numbers and text
	return append([]string{string(encoded)}, j.argv...)
}

// isInteractiveShell reports whether the command will want to control jobs on its terminal.
func (j job) isInteractiveShell() bool {
	shells := []string{"sh", "ash", "dash", "bash", "zsh", "ksh", "fish", "csh", "tcsh", "su", "runuser", "login"}
	runsLine := slices.ContainsFunc(j.argv[1:], func(word string) bool {
		return strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") && strings.Contains(word, "c")
	})
	return slices.Contains(shells, filepath.Base(j.argv[0])) && !runsLine
}

// execute replaces this process with the command. It returns only if it fails.
func (j job) execute(env []string) error {
	unix.Umask(j.Umask)
	if j.HasCallerDir {
		if err := unix.Fchdir(callerDirFD); err != nil {
			return fmt.Errorf("enter the current directory: %w", err)
		}
		unix.CloseOnExec(callerDirFD)
	}
	if j.ChangesIDs {
		if err := j.takeIDs(); err != nil {
			return fmt.Errorf("become the user %d in the group %d: %w", j.UID, j.GID, err)
		}
	}
	if j.Dir != "" {
		if err := os.Chdir(j.Dir); err != nil && !j.IsLogin {
			return err
		}
	}
	var searchPath string
	for _, entry := range env {
		if value, isPath := strings.CutPrefix(entry, "PATH="); isPath {
			searchPath = value
		}
	}
	program, err := lookPath(j.argv[0], searchPath)
	if err != nil {
		return err
	}
	if j.IsLogin {
		j.argv[0] = "-" + filepath.Base(program)
	}
	err = syscall.Exec(program, j.argv, env)
	if errors.Is(err, unix.ENOEXEC) { // a script without a #! line
		err = syscall.Exec("/bin/sh", append([]string{"sh", program}, j.argv[1:]...), env)
	}
	return fmt.Errorf("unable to execute %s: %w", program, err)
}

func (j job) takeIDs() error {
	groups := []int{j.GID}
	for _, gid := range j.Groups {
		if int(gid) != j.GID {
			groups = append(groups, int(gid))
		}
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(j.GID); err != nil {
		return err
	}
	return syscall.Setuid(j.UID)
}

func lookPath(name, searchPath string) (string, error) {
	program, err := process.LookPath(name, searchPath, "")
	if err != nil {
		return "", fmt.Errorf("%s: command not found", name)
	}
	return program, nil
}
