package overlaydiff

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// maxPathBytes bounds the paths of all changes together, each of which can be very long.
const maxPathBytes = 32 << 20

var errTooMany = errors.New("too many changes")

// Compare lists what differs, in type, permissions or content, between the baseline and the upper layer
// as it is now. Both lie over the same lower layers.
func Compare(layers Layers, baseline Baseline, request *controlv1.ListChangesRequest) (*controlv1.ListChangesResponse, error) {
	c := comparer{request: request, room: request.GetMaxContentBytes()}
	err := c.walk(place{recorded: baseline.Root, upper: layers.Upper, lower: layers.Lower, lowerBefore: true, lowerAfter: !layers.Whole})
	if errors.Is(err, errTooMany) {
		return &controlv1.ListChangesResponse{TooMany: true}, nil
	}
	return &controlv1.ListChangesResponse{Changes: c.changes}, err
}

type comparer struct {
	request *controlv1.ListChangesRequest
	changes []*controlv1.FileChange
	// room is what is left for content.
	room      int64
	pathBytes int
}

// place is one directory in each of the trees, in some of which it may be missing.
type place struct {
	path     string
	depth    int
	recorded *file
	upper    int
	lower    []int
	// lowerBefore and lowerAfter say whether the lower layers showed through then, and do now.
	lowerBefore, lowerAfter bool
}

// names returns the entries that may differ.
func (at place) names() (names []string, err error) {
	dirs := []int{at.upper}
	if at.lowerBefore != at.lowerAfter {
		dirs = append(dirs, at.lower...)
	}
	for _, dir := range dirs {
		listed, err := listDir(dir)
		if err != nil {
			return nil, err
		}
		names = append(names, listed...)
	}
	if at.recorded != nil {
		for _, entry := range at.recorded.Entries {
			names = append(names, string(entry.Name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (c *comparer) walk(at place) error {
	if at.depth > maxDepth {
		return errTooDeep
	}
	names, err := at.names()
	if err != nil {
		return fmt.Errorf("list %s/: %w", at.path, err)
	}
	for _, name := range names {
		if err := c.visit(at, name); err != nil {
			return err
		}
	}
	return nil
}

// wants reports whether a path was asked for, and whether anything below it was.
func (c *comparer) wants(path string) (itself, below bool) {
	for _, asked := range c.request.GetPaths() {
		prefix := strings.TrimSuffix(string(asked), "/") + "/"
		if strings.HasPrefix(path+"/", prefix) {
			return true, true
		}
		below = below || strings.HasPrefix(prefix, path+"/")
	}
	all := len(c.request.GetPaths()) == 0
	return all, all || below
}

// visible returns the entry that an overlay shows, or nil.
func visible(top, lower *file, lowerShows bool) *file {
	if top == nil && lowerShows {
		top = lower
	}
	if top == nil || top.Whiteout {
		return nil
	}
	return top
}

func (c *comparer) visit(at place, name string) error {
	path := at.path + "/" + name
	itself, below := c.wants(path)
	if !below {
		return nil
	}
	upper, err := lookUp(at.upper, name)
	var lower *file
	for i := 0; i < len(at.lower) && lower == nil && err == nil; i++ {
		lower, err = lookUp(at.lower[i], name)
	}
	recorded := at.recorded.entry(name)
	before, after := visible(recorded, lower, at.lowerBefore), visible(upper, lower, at.lowerAfter)
	if err == nil && itself && before != after {
		err = c.note(path, before, after)
	}
	if err != nil {
		return fmt.Errorf("compare %s: %w", path, err)
	}
	if !before.isDir() && !after.isDir() {
		return nil
	}

	inner := place{path: path, depth: at.depth + 1, recorded: recorded}
	if inner.upper, err = openDir(at.upper, name); err == nil {
		defer closeDirs(inner.upper)
		inner.lower, err = openLower(at.lower, name)
		defer closeDirs(inner.lower...)
	}
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	if isRenamed(inner.upper) {
		return fmt.Errorf("%s is a renamed directory of the image, whose changes cannot be told: name other paths", path)
	}
	inner.lowerBefore = at.lowerBefore && before.isDir() && !before.Opaque
	inner.lowerAfter = at.lowerAfter && after.isDir() && (inner.upper == none || !isOpaque(inner.upper))
	return c.walk(inner)
}

// openLower opens a directory in each layer, down to one that hides the rest.
func openLower(parents []int, name string) (dirs []int, err error) {
	for _, parent := range parents {
		entry, err := lookUp(parent, name)
		if err != nil || entry != nil && !entry.isDir() {
			return dirs, err
		}
		dir, err := openDir(parent, name)
		if err != nil {
			return dirs, err
		} else if dir == none {
			continue
		}
		if dirs = append(dirs, dir); isOpaque(dir) {
			break
		}
	}
	return dirs, nil
}

// note adds a change, unless the two are alike. One of them may be nil.
func (c *comparer) note(path string, before, after *file) (err error) {
	change := &controlv1.FileChange{Path: []byte(path)}
	if before != nil && after != nil {
		if change.SameContent, err = sameContent(before, after); err != nil || change.GetSameContent() && before.Mode == after.Mode {
			return err
		}
	}
	if c.pathBytes += len(path); int64(len(c.changes)) >= c.request.GetMaxChanges() || c.pathBytes > maxPathBytes {
		return errTooMany
	}
	if change.Before, err = c.version(before, change); err != nil {
		return err
	}
	change.After, err = c.version(after, change)
	c.changes = append(c.changes, change)
	return err
}

func (c *comparer) version(f *file, change *controlv1.FileChange) (version *controlv1.FileVersion, err error) {
	if f == nil {
		return nil, nil
	}
	version = &controlv1.FileVersion{Mode: f.Mode}
	if limit := min(c.request.GetMaxFileBytes(), c.room); f.hasContent() && !change.GetSameContent() && limit > 0 {
		version.Content, err = f.read(limit)
		c.room -= int64(len(version.GetContent()))
	}
	return version, err
}
