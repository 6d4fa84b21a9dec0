package overlaydiff

import (
	"bytes"
	"fmt"
	"slices"
	"time"
)

// These bound a baseline, which stays in memory for a sandbox's whole life.
const (
	maxKeptFile    = 64 << 10
	maxKeptContent = 1 << 20
	maxKeptEntries = 100_000
)

// Baseline is an upper layer at one moment. Setting a sandbox up writes a few files, such as
// /etc/hosts, which are no change of the workload's. It can be sent as JSON.
type Baseline struct{ Root *file }

// Record notes what is in the upper layer now. Of a whole copy it leaves out the files that
// were last written before the copy was made.
func Record(layers Layers, copied time.Time) (Baseline, error) {
	r := recorder{room: maxKeptContent}
	if layers.Whole {
		r.since = copied.Add(-time.Second).UnixNano() // the kernel stamps files by a clock that lags
	}
	root := &file{}
	return Baseline{root}, r.fill(root, layers.Upper, 0)
}

type recorder struct {
	since, room int64
	entries     int
}

func (r *recorder) fill(parent *file, dir, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	names, err := listDir(dir)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		f, err := lookUp(dir, name)
		if err != nil {
			return err
		}
		if f == nil || r.since != 0 && !f.isDir() && f.modified < r.since {
			continue
		}
		if err := r.keep(f, depth); err != nil {
			return err
		}
		f.onDisk, parent.Entries = false, append(parent.Entries, f)
	}
	return nil
}

func (r *recorder) keep(f *file, depth int) (err error) {
	if r.entries++; r.entries > maxKeptEntries {
		return fmt.Errorf("more than %d files were written before the sandbox was ready", maxKeptEntries)
	}
	if f.hasContent() {
		f.Content, err = f.read(min(maxKeptFile, r.room))
		f.Content = bytes.Clone(f.Content) // without the room that reading left
		r.room -= int64(len(f.Content))
	}
	if !f.isDir() {
		return err
	}
	dir, err := openDir(f.dir, string(f.Name))
	if err != nil || dir == none {
		return err
	}
	defer closeDirs(dir)
	f.Opaque = isOpaque(dir)
	return r.fill(f, dir, depth+1)
}

// entry returns nil if a recorded directory, which may itself be nil, has no such entry.
func (f *file) entry(name string) *file {
	if f == nil {
		return nil
	}
	at, found := slices.BinarySearchFunc(f.Entries, []byte(name), func(entry *file, name []byte) int { return bytes.Compare(entry.Name, name) })
	if !found {
		return nil
	}
	return f.Entries[at]
}
