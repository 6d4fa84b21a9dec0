package builder

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

const cgroupsDir = "/sys/fs/cgroup"

// enterCgroups leaves this thread in the server's cgroups, in a cgroup namespace whose root is
// the commands' group. Runtimes such as Java, Node and Go look for their limits at that root.
func (o *order) enterCgroups() error {
	var commands []int
	for i := range o.CommandCgroups {
		commands = append(commands, layout.FirstCgroupFD+i)
	}
	// A namespace takes its root from where its maker is, so the thread visits the commands' group.
	if err := enterEach(append(o.serverCgroups, commands...)); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return Refused("to create a cgroup namespace", err)
	}
	return enterEach(o.serverCgroups)
}

func enterEach(entrances []int) error {
	for _, fd := range entrances {
		if _, err := unix.Write(fd, []byte("0")); err != nil {
			return fmt.Errorf("enter the sandbox's cgroups: %w", err)
		}
	}
	return nil
}

// takeCgroupViews returns the read-only mounts that show the sandbox its own limits.
func (r *rootFS) takeCgroupViews() ([]piece, error) {
	var pieces []piece
	for name, source := range r.CgroupViews {
		view, err := r.take(source, path.Join(cgroupsDir, name), readOnly)
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, view)
		// Controllers that share a hierarchy, as in "cpu,cpuacct", are also found by their own names.
		if controllers := strings.Split(name, ","); len(controllers) > 1 {
			for _, controller := range controllers {
				pieces = append(pieces, piece{target: path.Join(cgroupsDir, controller), link: name})
			}
		}
	}
	return pieces, nil
}
