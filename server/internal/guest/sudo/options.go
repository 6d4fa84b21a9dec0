package sudo

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
)

// options are what a command line asks for.
type options struct {
	// user and group are names, or numbers after a #. Empty means root, and the user's group.
	user, group string
	command     []string
	// shell and login run the command, if there is one, through a shell.
	shell, login bool
	// shellPath replaces the shell that would be chosen.
	shellPath string
	// shellArgs says that command holds the shell's arguments, and not words for it to run.
	shellArgs bool
	dir       string

	keepAll, setHome bool
	keep             []string
	// assignments are the VAR=value words before the command.
	assignments []string

	background, list, help, version bool
	// needsNoCommand is set by the options that concern a remembered password. There is none.
	needsNoCommand bool
}

// parsers read the command line of each program that this package stands in for.
var parsers = map[string]func(args []string) (options, error){"sudo": parseSudo, "su": parseSu, "runuser": parseSu}

func newFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags
}

func parseSudo(args []string) (o options, err error) {
	const everything = "*"
	flags := newFlags()
	flags.SetInterspersed(false)
	flags.StringVarP(&o.user, "user", "u", "", "")
	flags.StringVarP(&o.group, "group", "g", "", "")
	flags.StringVarP(&o.dir, "chdir", "D", "", "")
	flags.BoolVarP(&o.shell, "shell", "s", false, "")
	flags.BoolVarP(&o.login, "login", "i", false, "")
	flags.BoolVarP(&o.setHome, "set-home", "H", false, "")
	flags.BoolVarP(&o.background, "background", "b", false, "")
	flags.BoolVarP(&o.list, "list", "l", false, "")
	flags.BoolVarP(&o.help, "help", "h", false, "")
	flags.BoolVarP(&o.version, "version", "V", false, "")
	flags.BoolVarP(&o.needsNoCommand, "validate", "v", false, "")
	flags.BoolVarP(&o.needsNoCommand, "reset-timestamp", "k", false, "")
	flags.BoolVarP(&o.needsNoCommand, "remove-timestamp", "K", false, "")
	flags.VarPF((*nameList)(&o.keep), "preserve-env", "E", "").NoOptDefVal = everything
	// These say how to ask for a password, which is never asked for.
	for short, long := range map[string]string{"n": "non-interactive", "S": "stdin", "A": "askpass", "B": "bell", "N": "no-update"} {
		flags.BoolP(long, short, false, "")
	}
	flags.StringP("prompt", "p", "", "")

	// Options may follow a VAR=value, but nothing is an option after "--".
	for {
		if err := flags.Parse(args); err != nil {
			return o, fmt.Errorf("%w\n%s", err, usage)
		}
		args = flags.Args()
		assigned := len(o.assignments)
		for len(args) > 0 && isAssignment(args[0]) {
			o.assignments, args = append(o.assignments, args[0]), args[1:]
		}
		if len(o.assignments) == assigned || len(args) == 0 || flags.ArgsLenAtDash() == 0 {
			break
		}
	}
	o.command = args
	for _, name := range o.keep {
		o.keepAll = o.keepAll || name == everything
	}
	// An unset variable in a script must not come to mean root.
	if flags.Changed("user") && o.user == "" {
		return o, errors.New("the name after -u is empty")
	}
	if o.shell && o.login {
		return o, errors.New("give -i or -s, not both")
	}
	return o, nil
}

// nameList is a flag of names with commas between them.
type nameList []string

func (l *nameList) Set(text string) error {
	*l = append(*l, strings.Split(text, ",")...)
	return nil
}

func (l *nameList) String() string { return strings.Join(*l, ",") }
func (*nameList) Type() string     { return "names" }

func isAssignment(word string) bool {
	name, _, found := strings.Cut(word, "=")
	return found && name != "" && !strings.Contains(name, "/")
}

// parseSu reads the command line of su or of runuser.
func parseSu(args []string) (o options, err error) {
	flags := newFlags()
	line := flags.StringP("command", "c", "", "")
	flags.StringVarP(&o.user, "user", "u", "", "")
	flags.StringVarP(&o.group, "group", "g", "", "")
	flags.StringVarP(&o.shellPath, "shell", "s", "", "")
	flags.BoolVarP(&o.login, "login", "l", false, "")
	keepsHome := flags.BoolP("preserve-environment", "m", false, "")
	flags.BoolVarP(keepsHome, "p", "p", false, "")
	flags.VarP((*nameList)(&o.keep), "whitelist-environment", "w", "")
	flags.BoolP("pty", "P", false, "")
	if err := flags.Parse(args); err != nil {
		return o, fmt.Errorf("%w\nusage: su [-] [-m] [-s SHELL] [-c LINE] [USER], or runuser -u USER -- COMMAND", err)
	}
	args = flags.Args()
	if len(args) > 0 && args[0] == "-" {
		o.login, args = true, args[1:]
	}
	o.keepAll, o.setHome = !o.login, !*keepsHome
	if o.user != "" {
		o.command = args
		return o, nil
	}
	if len(args) > 0 {
		o.user, args = args[0], args[1:]
	}
	if flags.Changed("command") {
		args = append([]string{"-c", *line}, args...)
	}
	o.shell, o.shellArgs, o.command = !o.login, true, args
	return o, nil
}
