// Package buildstep does one RUN of a Dockerfile inside a local sandbox: it unpacks the files that
// the command needs, runs it, and writes what it changed as an image layer.
// [control.BuildStepArg] describes the exchange.
//
// All of this happens inside the sandbox, so a link in an image can lead nowhere else, and files
// have the owners that the image gives them, with no ids to translate.
package buildstep

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract/control"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
	"github.com/agent-sandbox-go/abx/server/internal/stage"
)

const bufferSize = 256 << 10

// sandboxPaths belong to the sandbox. An image cannot replace them, and no layer includes them.
var sandboxPaths = []string{"/proc", "/sys", "/dev", layout.RuntimeDir, asideDir, "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}

func belongsToSandbox(name string) bool {
	return slices.ContainsFunc(sandboxPaths, func(own string) bool {
		rest, ok := strings.CutPrefix(name, own)
		return ok && (rest == "" || rest[0] == '/')
	})
}

func init() {
	stage.Enter(control.BuildStepArg, func([]string) error {
		// A step replaces the whole root file system, which must never be a real machine's.
		if self, _ := os.Executable(); self != layout.ServerPath {
			return errors.New("a build step runs only inside a sandbox")
		}
		status, err := serve(bufio.NewReaderSize(os.Stdin, bufferSize), bufio.NewWriterSize(os.Stdout, bufferSize))
		if status != 0 {
			os.Exit(status)
		}
		return err
	})
}

// serve returns the command's exit status.
func serve(in *bufio.Reader, out *bufio.Writer) (int, error) {
	line, err := in.ReadBytes('\n')
	if err != nil {
		return 0, fmt.Errorf("read the step: %w", err)
	}
	var step control.BuildStep
	if err := json.Unmarshal(line, &step); err != nil {
		return 0, fmt.Errorf("read the step: %w", err)
	}
	unix.Umask(0o022)
	if err := prepareRoot(step, in); err != nil {
		return 0, err
	}
	mounted, err := mountAll(step.Mounts, in)
	if err != nil {
		return 0, err
	}
	before, err := scan("/", mounted.covers)
	if err != nil {
		return 0, err
	}
	if err := awaitNewTimestamp(); err != nil {
		return 0, err
	}

	if status, err := run(step); status != 0 || err != nil {
		return status, err
	}

	after, err := scan("/", mounted.covers)
	if err != nil {
		return 0, err
	}
	if err := writeChanges(out, "/", before, after); err != nil {
		return 0, err
	}
	if err := mounted.writeKept(out); err != nil {
		return 0, err
	}
	if err := mounted.undo(); err != nil {
		return 0, err
	}
	return 0, out.Flush()
}

func prepareRoot(step control.BuildStep, in io.Reader) error {
	if step.Fresh {
		// This also takes away the account and the helpers that abx gives to every sandbox.
		for _, dir := range []string{"/etc", "/"} {
			if err := emptyDir(dir); err != nil {
				return err
			}
		}
	}
	for range step.Layers {
		if err := unpack(in, "/"); err != nil {
			return err
		}
	}
	return os.MkdirAll(step.Dir, 0o755)
}

func emptyDir(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := path.Join(dir, entry.Name()); name != "/etc" && !belongsToSandbox(name) {
			if err := os.RemoveAll(name); err != nil {
				return err
			}
		}
	}
	return nil
}
