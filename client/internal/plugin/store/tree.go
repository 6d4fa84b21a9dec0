package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxFiles     = 2000
	maxFileBytes = 10 << 20
	maxTreeBytes = 50 << 20
)

// treeWriter writes a plugin's files, from whatever source, and refuses those that no plugin may have.
type treeWriter struct {
	dir   string
	names map[string]bool // in lower case
	bytes int64
}

func newTreeWriter(dir string) *treeWriter { return &treeWriter{dir: dir, names: map[string]bool{}} }

func refuseFile(name, cause string) error {
	return contract.ErrPluginInstall.Errorf("the plugin has %q, which %s", name, cause).
		Suggest("A plugin has at most 2,000 plain files of 10 MiB, and 50 MiB in all. Leave the rest out, or install a subdirectory.")
}

// add takes a path with forward slashes.
func (w *treeWriter) add(name string, mode fs.FileMode, content io.Reader) error {
	folded := strings.ToLower(name)
	top, _, _ := strings.Cut(folded, "/")
	switch {
	case folded == receiptFile || top == ".git":
		return nil
	case !mode.IsRegular():
		return refuseFile(name, "is a link, a submodule or a device")
	case !filepath.IsLocal(name) || path.Clean(name) != name || strings.ContainsAny(name, "\\:\x00\n"):
		return refuseFile(name, "is not a plain path inside it")
	case top == dataDir:
		return refuseFile(name, "is where its state will be kept")
	case w.names[folded]:
		return refuseFile(name, "differs from another only in letter case")
	case len(w.names) == maxFiles:
		return refuseFile(name, "is one file too many")
	}
	w.names[folded] = true
	target := filepath.Join(w.dir, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600|mode&0o100)
	if err != nil {
		return err
	}
	written, err := io.Copy(file, io.LimitReader(content, maxFileBytes+1))
	if w.bytes += written; written > maxFileBytes || w.bytes > maxTreeBytes {
		err = refuseFile(name, "makes it too large")
	}
	return errors.Join(err, file.Close())
}

// walk visits all but the directories, and skips those at the top that have one of the names.
func walk(dir string, skipped []string, visit func(name string, mode fs.FileMode, content io.Reader) error) error {
	tree := os.DirFS(dir)
	return fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(skipped, name):
			return fs.SkipDir
		case entry.IsDir() || slices.Contains(skipped, name):
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return visit(name, info.Mode(), strings.NewReader(""))
		}
		file, err := tree.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		return visit(name, info.Mode(), file)
	})
}

// digestOf is the SHA-256 of a line for each file, in the order of their paths: the path, whether
// it can be executed, and the digest of its content.
func digestOf(dir string) (string, error) {
	var lines []string
	err := walk(dir, []string{".git", dataDir, receiptFile}, func(name string, mode fs.FileMode, content io.Reader) error {
		if !mode.IsRegular() || len(lines) > maxFiles {
			return fs.ErrInvalid
		}
		sum, flag := sha256.New(), "-"
		if mode&0o100 != 0 {
			flag = "x"
		}
		_, err := io.Copy(sum, io.LimitReader(content, maxFileBytes+1))
		lines = append(lines, fmt.Sprintf("%s\x00%s\x00%x\n", name, flag, sum.Sum(nil)))
		return err
	})
	slices.Sort(lines)
	sum := sha256.Sum256([]byte(strings.Join(lines, "")))
	return hex.EncodeToString(sum[:]), err
}
