package admission

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	maxCommandWords = 256
	maxWordLength   = 4096
)

// Command is an admitted command.
type Command struct {
	// Argv has the checked path in place of each argument that {path} matched.
	Argv []string
	// Dir is resolved. It is the work directory if the call named none.
	Dir string
}

// CommandLine splits a line and admits it, within the REST routes' limits on words.
func (c *Call) CommandLine(line string, env map[string]string, cwd string) (Command, error) {
	argv, err := policy.SplitCommand(line)
	if err != nil && !errors.Is(err, contract.ErrCommandInvalid) {
		return Command{}, err
	}
	if err != nil || len(argv) > maxCommandWords || slices.ContainsFunc(argv, func(word string) bool { return utf8.RuneCountInString(word) > maxWordLength }) {
		return Command{}, c.label(contract.ErrCommandInvalid.Errorf("a command may have %d words of %d characters each", maxCommandWords, maxWordLength))
	}
	return c.Command(argv, env, cwd)
}

// Command applies the executable, environment, command and path rules. env is
// what the caller adds, and cwd may be empty.
func (c *Call) Command(argv []string, env map[string]string, cwd string) (Command, error) {
	command, err := c.checkCommand(argv, env, cwd)
	return command, c.label(err)
}

func (c *Call) checkCommand(argv []string, env map[string]string, cwd string) (command Command, err error) {
	if len(argv) == 0 || argv[0] == "" || strings.ContainsRune(argv[0], 0) {
		return command, contract.ErrProcessInvalid.Errorf("the program's name is empty or holds a NUL")
	}
	config := &c.gate.config
	command = Command{Argv: slices.Clone(argv), Dir: config.Workdir}
	// A refused directory is reported after a refused command.
	var dirErr error
	if cwd != "" {
		command.Dir, dirErr = c.Path(Exec, cwd)
	}
	dir := cmp.Or(command.Dir, config.Workdir)

	searchPath, overridden := env["PATH"]
	if !overridden {
		searchPath = config.Path
	}
	found := lookPath(argv[0], searchPath, dir)
	file, _ := resolve(found, true)
	if system := (policy.Paths{}); system.Denies(filepath.Clean(found)) || system.Denies(file) {
		return command, contract.ErrProcessDenied.Errorf("%s is under /proc, /sys or /dev", argv[0])
	}
	if err := c.Env(env); err != nil {
		return command, err
	}
	if slices.ContainsFunc(argv, func(word string) bool { return strings.ContainsRune(word, 0) }) {
		return command, contract.ErrCommandInvalid.Errorf("an argument holds a NUL")
	}
	var pathArgs []int
	if params := &c.Rule.Params; len(params.AllowCommands)+len(params.DenyCommands) > 0 {
		if pathArgs, err = c.Rule.CheckCommand(c.program(argv[0], found, file), argv[1:]); err != nil {
			return command, err
		}
		// A pattern for `bash -c LINE` holds for the lines of a shell that keeps its state, too.
		if plain, keepsState := wire.PlainArgv(argv); keepsState {
			if _, err = c.Rule.CheckCommand(c.program(argv[0], found, file), plain[1:]); err != nil {
				return command, err
			}
		}
	}
	if dirErr != nil {
		return command, dirErr
	}
	for _, i := range pathArgs {
		if command.Argv[i+1], err = c.Path(Exec, absolute(dir, argv[i+1])); err != nil {
			return command, err
		}
	}
	return command, nil
}

// program lists the names of an executable. given is the caller's word, found
// is where the search leads, and file is that with its links resolved.
func (c *Call) program(given, found, file string) policy.Program {
	config := &c.gate.config
	base := filepath.Base(given)
	program := policy.Program{Names: []string{given, base, filepath.Clean(found), file, filepath.Base(file)}}
	// Each spelling counts only if, read by the server's own rules, it leads to the same file.
	spellings := []string{base, filepath.Clean(found), file}
	if relative, err := filepath.Rel(config.Workdir, found); err == nil && filepath.IsLocal(relative) {
		spellings = append(spellings, "./"+relative, relative)
	}
	for _, name := range spellings {
		if same, _ := resolve(lookPath(name, config.Path, config.Workdir), true); same == file && (found != "" || name == given) {
			program.Trusted = append(program.Trusted, name)
		}
	}
	return program
}

// lookPath finds a program as exec does, or returns "". The result is not
// cleaned, since ".." after a link is not what it looks like.
func lookPath(name, searchPath, dir string) string {
	from := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return dir + "/" + path
	}
	if strings.Contains(name, "/") {
		return from(name)
	}
	for entry := range strings.SplitSeq(searchPath, ":") {
		candidate := from(entry) + "/" + name
		if info, err := os.Stat(candidate); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return candidate
		}
	}
	return ""
}
