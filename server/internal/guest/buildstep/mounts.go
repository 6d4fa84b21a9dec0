package buildstep

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"

	"github.com/agent-sandbox-go/abx/contract/control"
)

// asideDir holds what the image has at the targets of mounts. A sandbox cannot mount, so a
// target's own content is moved here, and the mount's is unpacked in its place.
const asideDir = "/.abx-aside"

type mount struct {
	control.BuildMount
	// aside is where the image's content is, or "" if it has none at the target.
	aside string
	// madeDirs are the target's parents that the image lacks, the deepest first.
	madeDirs []string
}

type mounts []mount

func mountAll(wanted []control.BuildMount, in io.Reader) (mounts, error) {
	all := make(mounts, len(wanted))
	for i := range all {
		all[i].BuildMount = wanted[i]
		if err := all[i].fill(in, path.Join(asideDir, strconv.Itoa(i))); err != nil {
			return nil, fmt.Errorf("mount at %s: %w", wanted[i].Target, err)
		}
	}
	return all, nil
}

func (m *mount) fill(in io.Reader, aside string) error {
	if m.Target == "/" || m.Target == "/etc" || belongsToSandbox(m.Target) {
		return errors.New("the sandbox needs that path for itself")
	}
	for dir := path.Dir(m.Target); isMissing(dir); dir = path.Dir(dir) {
		m.madeDirs = append(m.madeDirs, dir)
	}
	if err := os.MkdirAll(path.Dir(m.Target), 0o755); err != nil {
		return err
	}
	if !isMissing(m.Target) {
		if err := os.MkdirAll(asideDir, 0o700); err != nil {
			return err
		}
		if err := os.Rename(m.Target, aside); err != nil {
			return err
		}
		m.aside = aside
	}
	return unpack(in, m.Target)
}

func isMissing(name string) bool {
	_, err := os.Lstat(name)
	return errors.Is(err, fs.ErrNotExist)
}

func (all mounts) covers(name string) bool {
	return slices.ContainsFunc(all, func(m mount) bool { return m.Target == name })
}

func (all mounts) writeKept(out io.Writer) error {
	for _, m := range all {
		if !m.Keep {
			continue
		}
		// Unlike a real mount point, the target can be removed. Nothing is then kept.
		content, err := scan(m.Target, func(name string) bool { return name != m.Target && all.covers(name) })
		if err != nil && !isMissing(m.Target) {
			return err
		}
		if err := writeChanges(out, m.Target, nil, content); err != nil {
			return err
		}
	}
	return nil
}

// undo puts the image's content back, for the next step.
func (all mounts) undo() error {
	for _, m := range slices.Backward(all) {
		if err := os.RemoveAll(m.Target); err != nil {
			return err
		}
		// If the command has removed the target's parent, so has its layer.
		if m.aside != "" && !isMissing(path.Dir(m.Target)) {
			if err := os.Rename(m.aside, m.Target); err != nil {
				return err
			}
		}
		for _, dir := range m.madeDirs {
			_ = os.Remove(dir) // it stays if the command has put something else there
		}
	}
	return os.RemoveAll(asideDir)
}
