package wire

// ShellBootstrap is the script with which a client runs a line of a shell that keeps its state:
//
//	/bin/bash -c ShellBootstrap bash LINE
//
// The first line of standard input restores the state and defines the names used here. The script
// is one line, so that the shell's messages count lines from the start of the user's.
const ShellBootstrap = `IFS= read -r __abx || exit; eval "$__abx"; eval "$__abx_line"; { __abx_end; } 2>/dev/null; exit $__abx_status`

// PlainArgv returns the command that such a call stands for, /bin/bash -c LINE, and whether argv is one.
// Any other command is returned as it is.
func PlainArgv(argv []string) ([]string, bool) {
	if len(argv) != 5 || argv[1] != "-c" || argv[2] != ShellBootstrap {
		return argv, false
	}
	return []string{argv[0], "-c", argv[4]}, true
}
