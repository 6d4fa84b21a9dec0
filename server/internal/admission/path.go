package admission

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

// Op is what a call does with a path.
type Op string

// The operations on a path.
const (
	Read   Op = "read"
	Write  Op = "write"
	Delete Op = "delete"
	Exec   Op = "exec"
)

const (
	maxPathLength = 4096
	maxLinks      = 40
	// maxGuardedEntries bounds the search for denied entries in a directory that is to be removed.
	maxGuardedEntries = 100_000
)

// Path applies the path rules and returns the absolute path with every link
// resolved. The file engine opens that refusing links, so a link that is swapped
// in after this check gains nothing.
func (c *Call) Path(op Op, raw string) (string, error) { return c.admitPath(op, raw, true) }

// CheckPath applies an endpoint's path rules, for work that goes on from a call that has ended.
func (g *Gate) CheckPath(id contract.EndpointID, path string) error {
	endpoint, _ := contract.LookupEndpoint(id)
	call := &Call{Endpoint: endpoint, Rule: g.config.Policy.Rule(id), gate: g}
	_, err := call.checkPath(Op(endpoint.PathOp), path, true)
	return call.label(err)
}

// LinkPath is Path for a call that acts on a link itself: the last component is not followed.
func (c *Call) LinkPath(op Op, raw string) (string, error) { return c.admitPath(op, raw, false) }

// Allows reports whether a walk may show an entry. The entry is not followed
// if it is a link; a caller that follows it asks Path.
func (c *Call) Allows(path string) bool { return !c.Rule.Paths.Denies(path) }

func (c *Call) admitPath(op Op, raw string, follow bool) (string, error) {
	resolved, err := c.checkPath(op, raw, follow)
	if err != nil {
		return "", c.label(err)
	}
	c.notePath(resolved)
	return resolved, nil
}

// StartDir returns where the call's relative paths start: the first allowed path, or else the work
// directory. That is restored first, or a write to "." would put a file in its place.
func (c *Call) StartDir() string {
	if allow := c.Rule.Paths.Allow; len(allow) > 0 {
		return allow[0]
	}
	if restore := c.gate.RestoreWorkdir; restore != nil {
		restore()
	}
	return c.gate.config.Workdir
}

func (c *Call) roots() []string {
	if allow := c.Rule.Paths.Allow; len(allow) > 0 {
		return allow
	}
	return []string{c.gate.config.BaseDir}
}

func (c *Call) checkPath(op Op, raw string, follow bool) (string, error) {
	if raw == "" || strings.ContainsRune(raw, 0) || utf8.RuneCountInString(raw) > maxPathLength {
		return "", contract.ErrInvalidPath.Errorf("a path must have 1 to %d characters and no NUL", maxPathLength)
	}
	rules := c.Rule.Paths
	lexical := filepath.Clean(raw)
	if !filepath.IsAbs(raw) {
		lexical = filepath.Join(c.StartDir(), raw)
	}
	resolved, err := resolve(lexical, follow)
	if err != nil {
		return "", err
	}

	inside, direct := false, false
	for _, root := range c.roots() {
		realRoot, err := resolve(root, true)
		if err != nil || !within(realRoot, resolved) {
			continue
		}
		inside = true
		// Links at or above the root are the policy author's own.
		direct = direct || lexical == resolved || within(root, lexical) && filepath.Join(realRoot, lexical[len(root):]) == resolved
	}
	switch {
	case !inside:
		return "", contract.ErrPathNotAllowed.Errorf("%s is outside %s", raw, strings.Join(c.roots(), ", "))
	case !direct && rules.Symlinks == "never":
		return "", contract.ErrSymlinkDenied.Errorf("%s crosses a symbolic link", raw)
	case rules.Denies(lexical) || rules.Denies(resolved):
		return "", contract.ErrPathDenied.Errorf("%s is denied", raw)
	case rules.ReadOnly && (op == Write || op == Delete):
		return "", contract.ErrReadOnly.Errorf("%s is read-only", raw)
	}
	return resolved, nil
}

// RemovablePath is LinkPath for a path that is to be removed or moved away. It also
// refuses a root of the allowed paths, and a directory that holds a denied entry.
func (c *Call) RemovablePath(raw string) (string, error) {
	resolved, err := c.LinkPath(Delete, raw)
	if err != nil {
		return "", err
	}
	return resolved, c.Removable(resolved)
}

// Removable is the second half of [Call.RemovablePath], for a path that is already resolved.
func (c *Call) Removable(resolved string) error {
	for _, root := range c.roots() {
		if realRoot, _ := resolve(root, true); within(resolved, realRoot) {
			return c.label(contract.ErrPathDenied.Errorf("%s is a root of the allowed paths", resolved).Suggest("Act on its entries instead."))
		}
	}
	if len(c.Rule.Paths.Deny) == 0 {
		return nil
	}
	entries := 0
	return c.label(filepath.WalkDir(resolved, func(path string, _ fs.DirEntry, _ error) error {
		if entries++; entries > maxGuardedEntries {
			return contract.ErrPathDenied.Errorf("%s has more than %d entries to check against the deny rules", resolved, maxGuardedEntries).
				Suggest("Act on its subdirectories one by one.")
		}
		if !c.Allows(path) {
			return contract.ErrPathDenied.Errorf("%s holds a denied entry", resolved)
		}
		return nil
	}))
}

// Upload applies the extension and overwrite params to a path from Path. If
// overwrite is false, the write must also fail on a file that appears meanwhile.
func (c *Call) Upload(resolved string) (overwrite bool, err error) {
	return c.uploadRules(resolved, true, c.Endpoint.ID)
}

// MayOverwrite reports whether the overwrite param lets the call replace files.
func (c *Call) MayOverwrite() bool { return mayOverwrite(c.Rule) }

func mayOverwrite(rule *policy.Rule) bool {
	return rule.Params.Overwrite == nil || *rule.Params.Overwrite
}

// Move applies the params of the upload endpoints to a move's final
// destination, so that a rename cannot make a file that an upload could not.
func (c *Call) Move(source, destination string) (overwrite bool, err error) {
	info, statErr := os.Lstat(source)
	isFile := statErr != nil || !info.IsDir()
	return c.uploadRules(destination, isFile, contract.EndpointUpload, contract.EndpointFilesUploadStream)
}

func (c *Call) uploadRules(resolved string, isFile bool, ids ...contract.EndpointID) (overwrite bool, err error) {
	overwrite = true
	for _, id := range ids {
		rule := c.gate.config.Policy.Rule(id)
		if err := rule.CheckExtension(resolved); err != nil && isFile {
			return false, c.label(err)
		}
		overwrite = overwrite && mayOverwrite(rule)
	}
	if !overwrite {
		if _, err := os.Lstat(resolved); err == nil {
			return false, c.label(contract.ErrFileExists.Errorf("%s exists, and the policy forbids overwriting", resolved))
		}
	}
	return overwrite, nil
}

func absolute(start, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(start, path)
}

// within reports whether the clean path is root or lies below it.
func within(root, path string) bool {
	rest, ok := strings.CutPrefix(path, root)
	return ok && (rest == "" || rest[0] == '/' || root == "/")
}

// resolve follows the links in an absolute path. Unlike filepath.EvalSymlinks
// it accepts a missing tail, and a link that leads to one.
func resolve(path string, followLast bool) (string, error) {
	resolved, links := "/", 0
	for todo := strings.Split(path, "/"); len(todo) > 0; {
		next := filepath.Join(resolved, todo[0])
		todo = todo[1:]
		if next == resolved {
			continue
		}
		target, err := os.Readlink(next)
		if err != nil || len(todo) == 0 && !followLast {
			resolved = next
			continue
		}
		if links++; links > maxLinks {
			return "", contract.ErrInvalidPath.Errorf("%s has too many levels of symbolic links", path).Suggest("Remove the link that leads back to itself.")
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		todo = slices.Concat(strings.Split(target, "/"), todo)
	}
	return resolved, nil
}
