package tree

import (
	"os"
	"path/filepath"
	"strings"
)

// cursor keeps open the directories from a tree's top down to the one that is being filled.
// An os.Root walks a path one name at a time, so starting from the top for every entry
// would cost a system call for each level above it.
type cursor struct {
	top *os.Root
	// open has the directories below the top, each inside the one before.
	open []openDir
}

type openDir struct {
	path string // from the top
	root *os.Root
}

// enter returns the directory at this path from the top, and makes it if it is missing.
func (c *cursor) enter(path string) (*os.Root, error) {
	for len(c.open) > 0 && !within(c.open[len(c.open)-1].path, path) {
		c.leave()
	}
	dir, reached := c.top, 0
	if len(c.open) > 0 {
		last := c.open[len(c.open)-1]
		dir, reached = last.root, len(last.path)+1
	}
	if path == "." || reached > len(path) {
		return dir, nil
	}
	for name := range strings.SplitSeq(path[reached:], string(filepath.Separator)) {
		sofar := path[:reached+len(name)]
		var next *os.Root
		err := c.try(dir, sofar, func(dir *os.Root, name string) (err error) {
			if err = dir.MkdirAll(name, 0o777); err == nil {
				next, err = dir.OpenRoot(name)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		c.open = append(c.open, openDir{sofar, next})
		dir, reached = next, len(sofar)+1
	}
	return dir, nil
}

// try does something to the entry of dir that is at this path from the top. If that fails, it
// starts again from the top. A link may lead out of dir and still stay in the tree, and an
// error from there names the whole path.
func (c *cursor) try(dir *os.Root, path string, do func(dir *os.Root, name string) error) error {
	if do(dir, filepath.Base(path)) == nil {
		return nil
	}
	return do(c.top, path)
}

func (c *cursor) leave() {
	c.open[len(c.open)-1].root.Close()
	c.open = c.open[:len(c.open)-1]
}

func (c *cursor) close() {
	for len(c.open) > 0 {
		c.leave()
	}
	c.top.Close()
}

// within reports whether path is dir or lies below it.
func within(dir, path string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == filepath.Separator)
}
