// Package filechange turns the two versions of each changed file into what a provider returns,
// so that limits and diffs are the same on every provider.
package filechange

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

// The limits of one listing.
const (
	MaxChanges      = 100_000
	MaxFileBytes    = 1 << 20
	MaxContentBytes = 16 << 20
)

// The bits of a mode that tell its type, as Linux has them.
const (
	typeMask    = 0o170000
	TypeDir     = 0o040000
	TypeRegular = 0o100000
	TypeLink    = 0o120000
)

// Request returns what to ask of a sandbox's supervisor.
func Request(options provider.ChangeOptions) *controlv1.ListChangesRequest {
	request := &controlv1.ListChangesRequest{MaxChanges: MaxChanges}
	for _, path := range options.Paths {
		request.Paths = append(request.Paths, []byte(path))
	}
	if options.Diff {
		request.MaxFileBytes, request.MaxContentBytes = MaxFileBytes, MaxContentBytes
	}
	return request
}

// Wanted reports whether a path is among those that options ask for.
func Wanted(options provider.ChangeOptions, path string) bool {
	return len(options.Paths) == 0 || slices.ContainsFunc(options.Paths, func(dir string) bool { return Within(path, dir) })
}

// Within reports whether a path is dir, or below it.
func Within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// TooMany is the error for a listing past its limit.
func TooMany() error {
	return contract.ErrFileSizeLimit.Errorf("too many files have changed: a list may have %d", MaxChanges).Suggest("Name the directories to compare.")
}

// Describe returns the changes sorted by path.
func Describe(files []*controlv1.FileChange, options provider.ChangeOptions) []provider.Change {
	changes := make([]provider.Change, len(files))
	for i, file := range files {
		change := provider.Change{Path: string(file.GetPath()), Kind: provider.ChangeModified}
		if file.GetBefore() == nil {
			change.Kind = provider.ChangeAdded
		} else if file.GetAfter() == nil {
			change.Kind = provider.ChangeRemoved
		}
		change.IsDir = typeOf(cmp.Or(file.GetAfter(), file.GetBefore())) == TypeDir
		if options.Diff {
			change.Diff = diff(change.Path, diffable(file.GetBefore()), diffable(file.GetAfter()), file.GetSameContent())
		}
		changes[i] = change
	}
	slices.SortFunc(changes, func(a, b provider.Change) int { return strings.Compare(a.Path, b.Path) })
	return changes
}

func typeOf(version *controlv1.FileVersion) uint32 { return version.GetMode() & typeMask }

// diffable returns nil for all but files and links.
func diffable(version *controlv1.FileVersion) *controlv1.FileVersion {
	if kind := typeOf(version); kind != TypeRegular && kind != TypeLink {
		return nil
	}
	return version
}

func gitMode(version *controlv1.FileVersion) string {
	switch {
	case typeOf(version) == TypeLink:
		return "120000"
	case version.GetMode()&0o100 != 0:
		return "100755"
	}
	return "100644"
}

func diff(path string, before, after *controlv1.FileVersion, sameContent bool) string {
	from, to := quote("a"+path), quote("b"+path)
	header := "diff --git " + from + " " + to + "\n"
	switch {
	case before == nil && after == nil:
		return ""
	case before == nil:
		header, from = header+"new file mode "+gitMode(after)+"\n", "/dev/null"
	case after == nil:
		header, to = header+"deleted file mode "+gitMode(before)+"\n", "/dev/null"
	case typeOf(before) != typeOf(after):
		return diff(path, before, nil, false) + diff(path, nil, after, false)
	case gitMode(before) != gitMode(after):
		header += "old mode " + gitMode(before) + "\nnew mode " + gitMode(after) + "\n"
	case sameContent:
		return ""
	}
	if sameContent {
		return header
	}
	for _, version := range []*controlv1.FileVersion{before, after} {
		if version != nil && version.Content == nil {
			return header + "Files " + from + " and " + to + " differ, and are too large to show\n"
		} else if content := version.GetContent(); bytes.IndexByte(content, 0) >= 0 || !utf8.Valid(content) {
			return header + "Binary files " + from + " and " + to + " differ\n"
		}
	}
	return header + udiff.Unified(from, to, string(before.GetContent()), string(after.GetContent()))
}

// quote keeps a name from passing for more lines of the diff. git and patch read these escapes.
func quote(name string) string {
	var quoted strings.Builder
	for _, b := range []byte(name) {
		if b < ' ' || b == '"' || b == '\\' || b == 0x7f || b > 0x7f && !utf8.ValidString(name) {
			fmt.Fprintf(&quoted, `\%03o`, b)
		} else {
			quoted.WriteByte(b)
		}
	}
	if quoted.Len() == len(name) && !strings.Contains(name, " ") {
		return name
	}
	return `"` + quoted.String() + `"`
}
