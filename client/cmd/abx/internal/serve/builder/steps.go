package builder

import (
	"bufio"
	"cmp"
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"math"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// Home as a stage's work directory is the home of whoever its user is.
	Home = "."

	fromType = "FROM"
	maxSteps = 200
	rootUser = "root"
)

// kind is one type of step.
type kind struct {
	// usage names the arguments, of which there are from least to most.
	usage       string
	least, most int
	apply       func(*workbench, context.Context, store.Step) error
}

var kinds = map[string]kind{
	fromType:  {apply: (*workbench).from},
	"RUN":     {"a command, and perhaps a user", 1, 2, (*workbench).run},
	"COPY":    {"a source and a target, and perhaps an owner and a mode", 2, 4, (*workbench).copyFiles},
	"ENV":     {"names and values in turn", 2, math.MaxInt, (*workbench).setEnv},
	"ARG":     {"names and values in turn", 2, math.MaxInt, (*workbench).setEnv},
	"WORKDIR": {"a directory", 1, 1, (*workbench).setWorkdir},
	"USER":    {"a name", 1, 2, (*workbench).setUser},
}

//go:embed copy.sh
var copyScript string

//go:embed adduser.sh
var addUserScript string

// IsHash reports whether text can name an upload.
var IsHash = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`).MatchString

var isUserName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`).MatchString

// CheckSteps refuses steps that could not be run, before any is.
func CheckSteps(steps []store.Step) error {
	invalid := contract.ErrInvalidArgument.Errorf
	if len(steps) > maxSteps {
		return invalid("a build may have %d steps, and this one has %d", maxSteps, len(steps))
	}
	for i, step := range steps {
		kind, known := kinds[step.Type]
		switch count := len(step.Args); {
		case !known || step.Type == fromType:
			return invalid("step %d has the type %q", i+1, step.Type).Suggest("Use RUN, COPY, ENV, WORKDIR or USER.")
		case count < kind.least || count > kind.most || kind.most == math.MaxInt && count%2 != 0 || step.Args[0] == "":
			return invalid("step %d: %s takes %s", i+1, step.Type, kind.usage)
		case step.Type == "USER" && !isUserName(step.Args[0]):
			return invalid("step %d: USER takes a name of letters, digits, dots, hyphens and underscores, and no number or group", i+1)
		case step.Type == "COPY" && (!IsHash(step.FilesHash) || step.Args[1] == "" || !filepath.IsLocal(step.Args[0])):
			return invalid("step %d: COPY needs a filesHash, a source inside the build's directory, and a target", i+1)
		}
	}
	return nil
}

// describe leaves out the values of variables, which may be secrets.
func describe(step store.Step) string {
	words := []string{step.Type}
	for i, arg := range step.Args {
		if isValue := kinds[step.Type].most == math.MaxInt && i%2 == 1; arg != "" && !isValue {
			words = append(words, arg)
		}
	}
	return strings.Join(words, " ")
}

// workbench is the sandbox of one step, and the stage that the step is making.
type workbench struct {
	*job
	sandbox      *client.Sandbox
	stage        store.Stage
	changedFiles bool
}

func argument(step store.Step, i int) string {
	if i < len(step.Args) {
		return step.Args[i]
	}
	return ""
}

// inLoginShell makes a line for sh that runs a command as E2B does, in a login bash. The
// profile may replace PATH, so that of the image and of ENV steps is put back in front.
func inLoginShell(command string) string {
	quoted := "'" + strings.ReplaceAll(`PATH=$1:$PATH; shift; `+command, "'", `'\''`) + "'"
	return `exec "$(command -v bash || echo sh)" -lc ` + quoted + ` sh "$PATH"`
}

// script prepares a shell script that runs as root.
func (w *workbench) script(ctx context.Context, text string, args ...string) *client.Cmd {
	cmd := w.sandbox.Command(ctx, "/bin/sh", append([]string{"-c", text, "sh"}, args...)...)
	cmd.User = rootUser
	return cmd
}

// logged runs a command, and logs the output that nothing else takes.
func (w *workbench) logged(ctx context.Context, cmd *client.Cmd) error {
	output := w.log.writer(ctx)
	defer output.Close()
	if cmd.Stderr = output; cmd.Stdout == nil {
		cmd.Stdout = output
	}
	return cmd.Run()
}

// answer runs a command for the little that it prints.
func (w *workbench) answer(ctx context.Context, cmd *client.Cmd) (string, error) {
	var printed shortBuffer
	cmd.Stdout = &printed
	err := w.logged(ctx, cmd)
	return string(printed), err
}

// shortBuffer fails a command that prints more than a variable can hold.
type shortBuffer []byte

func (b *shortBuffer) Write(p []byte) (int, error) {
	const maxBytes = 128 << 10
	if len(*b)+len(p) > maxBytes {
		return 0, fmt.Errorf("the result has more than %d bytes", maxBytes)
	}
	*b = append(*b, p...)
	return len(p), nil
}

// from has a snapshot taken of the base, which keeps the template as it is when the image's tag moves.
// It also sees to the template's user, whom a container's image may lack.
func (w *workbench) from(ctx context.Context, _ store.Step) error {
	instead, err := w.answer(ctx, w.sandbox.Command(ctx, "/bin/sh", "-c", `id -u -- "$0" >/dev/null 2>&1 || id -un || id -u`, w.stage.User))
	if _, canSave := Snapshotter(w.Provider); err == nil && instead != "" && canSave {
		err = w.setUser(ctx, store.Step{Args: []string{w.stage.User}})
	} else if instead != "" {
		w.stage.User = strings.TrimSpace(instead)
	}
	w.changedFiles = true
	return explain("look for the user "+w.stage.User, err)
}

func (w *workbench) run(ctx context.Context, step store.Step) error {
	w.changedFiles = true
	cmd := w.sandbox.Command(ctx, "/bin/sh", "-c", inLoginShell(step.Args[0]))
	if cmd.User = argument(step, 1); cmd.User != "" && w.stage.Workdir == Home {
		cmd.Dir = "~"
	}
	err := w.logged(ctx, cmd)
	if exit, ok := errors.AsType[*client.ExitError](err); ok {
		return fmt.Errorf("failed to run command '%s': exit status %d%s", step.Args[0], exit.Code, strings.TrimSuffix(": "+exit.Reason, ": "))
	} else if cmd.User != "" && errors.Is(err, contract.ErrUnauthorized) {
		// These are E2B's words, which its SDKs' tests look for.
		return fmt.Errorf("failed to run command '%s': command failed: unauthenticated: invalid username: '%s'", step.Args[0], cmd.User)
	} else if err != nil {
		return fmt.Errorf("failed to run command '%s': %s", step.Args[0], contract.AsError(err).Message)
	}
	return nil
}

func (w *workbench) copyFiles(ctx context.Context, step store.Step) error {
	w.changedFiles = true
	id, err := w.Store.FindUpload(ctx, w.build.TeamID, step.FilesHash)
	if id == "" {
		return cmp.Or(err, fmt.Errorf("the files of %s were not uploaded", step.Args[0]))
	}
	archive, flags := bufio.NewReader(w.Store.OpenUpload(ctx, id)), "-xof"
	if magic, _ := archive.Peek(2); string(magic) == "\x1f\x8b" { // tar reports what cannot be read
		flags = "-xozf"
	}
	// The SDK has applied a pattern already. What is copied is the directory in which it begins.
	source := step.Args[0]
	if i := strings.IndexAny(source, "*?[{"); i >= 0 {
		source = path.Dir(source[:i] + "x")
	}
	cmd := w.script(ctx, copyScript, flags, path.Clean(source), step.Args[1], cmp.Or(argument(step, 2), w.stage.User), argument(step, 3))
	cmd.Stdin = archive
	return explain("copy "+step.Args[0], w.logged(ctx, cmd))
}

// explain keeps a script's text out of its error. What it has printed is in the log.
func explain(action string, err error) error {
	if exit, ok := errors.AsType[*client.ExitError](err); ok {
		return fmt.Errorf("failed to %s: exit status %d", action, exit.Code)
	}
	return err
}

// setEnv expands $NAME in each value as a shell does, but runs no command in one.
func (w *workbench) setEnv(ctx context.Context, step store.Step) (err error) {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", "$(", `\$(`)
	for pair := range slices.Chunk(step.Args, 2) {
		name, value := pair[0], pair[1]
		if strings.Contains(value, "$") {
			cmd := w.script(ctx, `printf %s "`+escape.Replace(value)+`"`)
			cmd.User = ""
			if value, err = w.answer(ctx, cmd); err != nil {
				return explain("expand the value of "+name, err)
			}
		}
		w.stage.Env[name] = value
	}
	return nil
}

func (w *workbench) setWorkdir(ctx context.Context, step store.Step) error {
	dir := step.Args[0]
	if !path.IsAbs(dir) {
		dir = path.Join("/", w.stage.Workdir, dir)
	}
	const makeDirectory = `set -e
		[ ! -d "$1" ] || exit 0
		top=$1
		while [ ! -d "$(dirname "$top")" ]; do top=$(dirname "$top"); done
		mkdir -p "$1"
		chown -R "$2:$(id -g "$2")" "$top"
		echo made`
	made, err := w.answer(ctx, w.script(ctx, makeDirectory, path.Clean(dir), w.stage.User))
	w.stage.Workdir, w.changedFiles = path.Clean(dir), made != ""
	return explain("make the directory "+dir, err)
}

// setUser adds a missing account. Without separate accounts, the provider adds it to each sandbox.
func (w *workbench) setUser(ctx context.Context, step store.Step) error {
	if w.stage.User = step.Args[0]; !w.stage.Accounts {
		return nil
	}
	made, err := w.answer(ctx, w.script(ctx, addUserScript, w.stage.User))
	w.changedFiles = made != ""
	return explain("add the user "+w.stage.User, err)
}
