package layer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/host/idmap"
	"github.com/agent-sandbox-go/abx/server/internal/host/layer/tree"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

// A job is work on a layer that is done by another run of this binary, in a user namespace
// that maps only the layer's owners. There it can read and write all of the layer, whatever the
// modes, and has no power over anything else. It gets open files, and returns a number.
type job struct {
	name string
	work func(files []int) (int64, error)
	// note, if not nil, is one more file for the job, after those of the paths.
	note *os.File
}

var jobCapabilities = []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP}

func init() {
	for _, j := range []job{saveJob, saveWithOwnersJob, maskJob, measureJob, ownJob, emptyJob, recordJob, compareJob} {
		stage.Enter(j.name, j.serve)
	}
}

// serve is the job's own process. It prints the result, or the number of its error.
func (j job) serve(args []string) error {
	// Standard input ends when the id map is in place.
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	files := make([]int, len(args))
	for i, arg := range args {
		files[i], _ = strconv.Atoi(arg)
	}
	result, err := j.work(files)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		result = int64(errno)
	}
	fmt.Print(result)
	return err
}

// run does the job on the given paths. For one that is "", the job gets none.
func (j job) run(ctx context.Context, ids idmap.Map, paths ...string) (int64, error) {
	cmd := exec.CommandContext(ctx, stage.Self)
	cmd.Args, cmd.Env = stage.Args(j.name), []string{}
	for _, path := range paths {
		if path == "" {
			cmd.Args = append(cmd.Args, strconv.Itoa(tree.None))
			continue
		}
		file, err := openForJob(path)
		if err != nil {
			return 0, err
		}
		defer file.Close()
		cmd.Args = append(cmd.Args, strconv.Itoa(3+len(cmd.ExtraFiles)))
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	if j.note != nil {
		cmd.Args = append(cmd.Args, strconv.Itoa(3+len(cmd.ExtraFiles)))
		cmd.ExtraFiles = append(cmd.ExtraFiles, j.note)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{AmbientCaps: jobCapabilities, Pdeathsig: unix.SIGKILL}
	if ids.Shifted() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(ids.Users.Inside), Gid: uint32(ids.Groups.Inside)}
	}
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	if err := ids.Start(cmd); err != nil {
		return 0, err
	}
	if err := ids.Finish(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return 0, err
	}
	stdin.Close()

	err = cmd.Wait()
	number, _ := strconv.ParseInt(stdout.String(), 10, 64)
	if err != nil && stderr.Len() > 0 {
		return 0, jobError{strings.TrimSpace(stderr.String()), unix.Errno(number)}
	}
	return number, err
}

// openForJob opens a directory without needing the right to read it.
func openForJob(path string) (*os.File, error) {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOTDIR) {
		return os.Open(path)
	}
	return file, err
}

// jobError keeps a job's errno, by which a full disk is recognised.
type jobError struct {
	text  string
	errno unix.Errno
}

func (e jobError) Error() string { return e.text }
func (e jobError) Unwrap() error { return e.errno }
