package wire

import (
	"path"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// envdPackage is our name for E2B's two packages. It differs from theirs so
// that a program can link another E2B library too.
const envdPackage = "/abx.envd.v1."

// FilesPath is the envd route for file content.
const FilesPath = "/files"

// EnvdPath returns the path at which E2B serves a procedure or service of
// envdv1connect: /abx.envd.v1.Process/Start is at /process.Process/Start.
func EnvdPath(procedure string) string {
	rest := strings.TrimPrefix(procedure, envdPackage)
	service, _, _ := strings.Cut(rest, "/")
	return "/" + strings.ToLower(service) + "." + rest
}

// Excludes are patterns, as of [path.Match], for what a tree transfer leaves
// out. One without a slash matches a name at any depth. Any other matches the
// path from the tree's root. A trailing slash is ignored.
type Excludes []string

// Validate refuses a malformed pattern.
func (x Excludes) Validate() error {
	for _, pattern := range x {
		if _, err := path.Match(pattern, ""); err != nil {
			return contract.ErrInvalidArgument.Errorf("exclude pattern %q: %w", pattern, err)
		}
	}
	return nil
}

// Match reports whether the slash-separated path, relative to the tree's root,
// is left out. A caller does not descend into a directory that matches.
func (x Excludes) Match(relative string) bool {
	for _, pattern := range x {
		pattern = strings.TrimSuffix(pattern, "/")
		name := relative
		if !strings.Contains(pattern, "/") {
			name = path.Base(relative)
		}
		if ok, _ := path.Match(strings.TrimPrefix(path.Clean(pattern), "/"), name); ok {
			return true
		}
	}
	return false
}
