package supervised

import (
	"os"

	"golang.org/x/sys/unix"
)

// openInTree opens a file of an image or a snapshot. It follows links as a process inside would,
// so an absolute one starts at the tree, and none leads out of it.
func openInTree(tree, name string) (*os.File, error) {
	root, err := unix.Open(tree, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	// A snapshot may hold a FIFO there, and without O_NONBLOCK opening that would wait for ever.
	fd, err := unix.Openat2(root, name, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
