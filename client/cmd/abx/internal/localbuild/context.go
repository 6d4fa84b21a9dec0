package localbuild

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	ignoreFile = ".dockerignore"
	// maxSourceBytes bounds a Dockerfile and a .dockerignore.
	maxSourceBytes = 1 << 20
)

// readDockerfile reads the file that the user has named, or else the context's own.
func readDockerfile(root *os.Root, named string) ([]byte, error) {
	text, err := readBeside(root, named, "")
	if err != nil {
		return nil, unreadable(cmp.Or(named, catalog.Dockerfile), err)
	}
	return text, nil
}

// readBeside reads the file whose name is the Dockerfile's and a suffix.
func readBeside(root *os.Root, dockerfile, suffix string) ([]byte, error) {
	if dockerfile == "" {
		return readSource(root.Open(catalog.Dockerfile + suffix))
	}
	return readSource(os.Open(dockerfile + suffix))
}

func readSource(file *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSourceBytes+1))
	if len(text) > maxSourceBytes {
		return nil, errors.New("it is larger than 1 MiB")
	}
	return text, err
}

func unreadable(name string, err error) error {
	return contract.ErrTemplateParse.Errorf("cannot read %s: %v", name, err).Suggest("Check the file. A link must stay inside the template's directory.")
}

func readIgnoreRules(root *os.Root, dockerfile string) (*patternmatcher.PatternMatcher, error) {
	text, err := readBeside(root, dockerfile, ignoreFile)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = readSource(root.Open(ignoreFile))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// No pattern would match, and the files that it is to keep out would be in the image.
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it must be saved as UTF-8, not UTF-16")
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	return patternmatcher.New(patterns)
}

// readContext returns the directory's files that are not ignored. They are root's, and a directory
// is listed only when a step looks into it. The tree works until root is closed.
func readContext(root *os.Root, dockerfile string) (*tree, error) {
	rules, err := readIgnoreRules(root, dockerfile)
	if err != nil {
		return nil, unreadable(ignoreFile, err)
	}
	c := &contextReader{tree: newTree(), dir: root, rules: rules}
	c.root.list = func() error { return c.list(".", c.root) }
	return c.tree, nil
}

type contextReader struct {
	*tree
	dir   *os.Root
	rules *patternmatcher.PatternMatcher
}

func (c *contextReader) list(dirName string, dir *node) error {
	entries, err := fs.ReadDir(c.dir.FS(), dirName)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(dirName, entry.Name())
		ignored, err := c.rules.MatchesOrParentMatches(name)
		if err != nil {
			return unreadable(ignoreFile, err)
		}
		isSpecial := entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0
		if isSpecial || ignored && (!entry.IsDir() || !c.mayHaveExceptions(name)) {
			continue
		}
		child, err := c.describe(name)
		if err != nil {
			return err
		}
		if ignored {
			if err := child.load(); err != nil {
				return err
			}
			if len(child.children) == 0 {
				continue
			}
		}
		dir.children[entry.Name()] = child
	}
	return nil
}

// mayHaveExceptions reports whether a rule with "!" could bring back a file in an ignored directory.
func (c *contextReader) mayHaveExceptions(dir string) bool {
	for _, rule := range c.rules.Patterns() {
		pattern := filepath.ToSlash(rule.String())
		if rule.Exclusion() && (strings.HasPrefix(pattern, dir+"/") || strings.ContainsAny(pattern, `*?[\`) && strings.Contains(pattern, "/") || strings.Contains(pattern, "**")) {
			return true
		}
	}
	return false
}

func (c *contextReader) describe(name string) (*node, error) {
	info, err := c.dir.Lstat(name)
	if err != nil {
		return nil, err
	}
	var target string
	if info.Mode()&fs.ModeSymlink != 0 {
		if target, err = c.dir.Readlink(name); err != nil {
			return nil, err
		}
	}
	header, err := tar.FileInfoHeader(unnamedOwners{info}, target)
	if err != nil {
		return nil, err
	}
	header.Name, header.Uid, header.Gid = name, 0, 0
	if err := c.count(header); err != nil {
		return nil, err
	}
	n := &node{header: essentials(header)}
	switch header.Typeflag {
	case tar.TypeDir:
		n.children, n.list = map[string]*node{}, func() error { return c.list(name, n) }
	case tar.TypeReg:
		n.open = func() (io.ReadCloser, error) { return c.dir.Open(name) }
	}
	return n, nil
}

// unnamedOwners spares package tar the look-up of the host's account names.
type unnamedOwners struct{ fs.FileInfo }

func (unnamedOwners) Uname() (string, error) { return "", nil }
func (unnamedOwners) Gname() (string, error) { return "", nil }
