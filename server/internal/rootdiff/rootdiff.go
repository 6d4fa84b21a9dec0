// Package rootdiff finds, saves and restores the changes to a container's files from inside it,
// where the image's layers cannot be seen. A file has changed if its ctime has, which no program
// can set. Whatever is mounted is left out.
//
// The archive is a tar in gzip. It is stored in snapshots, so its form can only grow.
package rootdiff

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// The PAX records of an entry.
const (
	// removedRecord says that the entry's path is to be removed.
	removedRecord = "ABX.removed"
	xattrRecord   = "SCHILY.xattr."
)

// Baseline has the ctime of each path, in nanoseconds.
type Baseline map[string]int64

// NewBaseline notes the files under root as they are now.
func NewBaseline(root string) (Baseline, error) {
	baseline := Baseline{}
	return baseline, walk(root, func(name string, info fs.FileInfo, _ error) error {
		baseline[name] = ctime(info)
		return nil
	})
}

// Write stores the baseline as pairs of a ctime and a path, each ended by a NUL. A path need not
// be UTF-8, which rules JSON out, and linking package gob slows every start of the server.
func (b Baseline) Write(w io.Writer) error {
	buffered := bufio.NewWriter(w)
	for name, changed := range b {
		fmt.Fprintf(buffered, "%d %s\x00", changed, name) // Flush reports a failure
	}
	return buffered.Flush()
}

// ReadBaseline undoes [Baseline.Write].
func ReadBaseline(r io.Reader) (Baseline, error) {
	stored, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	baseline := Baseline{}
	for pair := range strings.FieldsFuncSeq(string(stored), func(r rune) bool { return r == 0 }) {
		changed, name, _ := strings.Cut(pair, " ")
		if baseline[name], err = strconv.ParseInt(changed, 10, 64); err != nil {
			return nil, errors.New("the list of the container's first files is damaged")
		}
	}
	return baseline, nil
}

// BytesSince adds up the space of the files that have changed since a time.
func BytesSince(root string, since time.Time) (total int64, err error) {
	const blockBytes = 512
	err = walk(root, func(_ string, info fs.FileInfo, _ error) error {
		if stat := statOf(info); ctime(info) >= since.UnixNano() && !info.IsDir() {
			total += stat.Blocks * blockBytes / max(int64(stat.Nlink), 1)
		}
		return nil
	})
	return total, err
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

func ctime(info fs.FileInfo) int64 { return statOf(info).Ctim.Nano() }

// walk visits what is under root, parents first, by names that are relative to it. A directory
// that cannot be read is visited a second time, with the reason.
func walk(root string, visit func(name string, info fs.FileInfo, unreadable error) error) error {
	mounts, err := mountPoints()
	if err != nil {
		return err
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, unreadable error) error {
		switch {
		case path == root:
			return unreadable
		case mounts[path] && entry.IsDir():
			return fs.SkipDir
		case mounts[path], errors.Is(unreadable, fs.ErrNotExist):
			return nil
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return nil
		} else if err != nil {
			return err
		}
		return visit(strings.TrimPrefix(path[len(root):], "/"), info, unreadable)
	})
}

func mountPoints() (map[string]bool, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	mounts := map[string]bool{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			mounts[unescape.Replace(fields[4])] = true
		}
	}
	return mounts, err
}
