package sudo

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

// usuallyKept are the variables that any sudo keeps, beside those of the locale.
var usuallyKept = []string{"TERM", "COLORTERM", "DISPLAY", "LANG", "LANGUAGE", "LS_COLORS", "PATH", "TZ", "XAUTHORITY"}

// environment returns the command's variables. Of the caller's it keeps those that every
// command of the sandbox starts with, so the image's settings, the proxy, the trusted
// certificates and the placeholders of secrets all survive.
func environment(o options, target account.Account, sandboxNames, callers []string) []string {
	vars := map[string]string{}
	for _, entry := range callers {
		name, value, _ := strings.Cut(entry, "=")
		isUsual := slices.Contains(usuallyKept, name) || strings.HasPrefix(name, "LC_") || strings.HasSuffix(strings.ToLower(name), "_proxy")
		isOurs := strings.HasPrefix(name, "ABX_") // such as the mark by which a kill finds the command
		if o.keepAll || isUsual || isOurs || slices.Contains(o.keep, name) || slices.Contains(sandboxNames, name) {
			vars[name] = value
		}
	}
	delete(vars, backgroundEnv)
	if keepsHome := o.keepAll || slices.Contains(o.keep, "HOME"); !keepsHome || o.setHome || o.login {
		vars["HOME"] = target.Home
	}
	vars["PATH"] = withSystemDirs(vars["PATH"])
	vars["USER"], vars["LOGNAME"], vars["SHELL"] = target.Name, target.Name, shellOf(target.Name)
	vars["SUDO_USER"], vars["SUDO_UID"], vars["SUDO_GID"] = account.Own().Name, strconv.Itoa(os.Getuid()), strconv.Itoa(os.Getgid())
	// The kernel limits one variable to far less than all the arguments.
	const maxCommand = 4096
	command := joinWords(o.command)
	vars["SUDO_COMMAND"] = command[:min(len(command), maxCommand)]
	for _, assignment := range o.assignments {
		name, value, _ := strings.Cut(assignment, "=")
		vars[name] = value
	}
	env := make([]string, 0, len(vars))
	for name, value := range vars {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	return env
}

// withSystemDirs adds to a PATH the directories that root needs. dpkg refuses to run without them.
func withSystemDirs(path string) string {
	dirs := strings.FieldsFunc(path, func(r rune) bool { return r == ':' })
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

func joinWords(words []string) string { return strings.Join(words, " ") }
