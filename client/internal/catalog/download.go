package catalog

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	githubAPI       = "https://api.github.com"
	downloadTimeout = 10 * time.Minute
	maxArchiveBytes = 2 << 30
	maxArchiveFiles = 100_000
)

// Source is a directory of a repository on GitHub.
type Source struct {
	// Repo is OWNER/NAME.
	Repo string `json:"repo"`
	Path string `json:"path,omitempty"`
	// Ref is a tag, a branch or a commit. Empty means the default branch.
	Ref string `json:"ref,omitempty"`
}

// ParseSource reads OWNER/REPO[//DIRECTORY][@REF].
func ParseSource(text string) (s Source, err error) {
	s.Repo, s.Ref, _ = strings.Cut(withoutHost(text), "@")
	s.Repo, s.Path, _ = strings.Cut(s.Repo, "//")
	if err := s.normalise(); err != nil {
		return s, contract.ErrInvalidArgument.Errorf("%w", err).Suggest("Write OWNER/REPO[//DIRECTORY][@REF], or the path of a directory that exists.")
	}
	return s, nil
}

func withoutHost(repo string) string {
	return regexp.MustCompile(`^(https://github\.com/|git@github\.com:)`).ReplaceAllString(strings.TrimSpace(repo), "")
}

func (s *Source) normalise() error {
	s.Repo = strings.TrimSuffix(strings.TrimSuffix(withoutHost(s.Repo), "/"), ".git")
	if s.Path = path.Clean(strings.Trim(s.Path, "/")); s.Path == "." {
		s.Path = ""
	}
	switch {
	case !regexp.MustCompile(`^[a-zA-Z0-9][\w-]*/[\w.-]+$`).MatchString(s.Repo) || !fs.ValidPath(s.Repo):
		return fmt.Errorf("the repo %q is not OWNER/NAME on GitHub", s.Repo)
	case s.Path != "" && (!filepath.IsLocal(s.Path) || strings.Contains(s.Path, `\`)):
		return fmt.Errorf("the path %q leaves its repository", s.Path)
	case s.Ref != "" && (!regexp.MustCompile(`^\w[\w./+-]*$`).MatchString(s.Ref) || !fs.ValidPath(s.Ref)):
		return fmt.Errorf("%q is no tag, branch or commit", s.Ref)
	}
	return nil
}

// Download returns the directory of a source's template, which it fetches unless the
// store has it already. A download that fails leaves nothing.
func (s Store) Download(ctx context.Context, from Source, token string) (string, error) {
	target := filepath.Join(string(s), from.Repo, url.PathEscape(cmp.Or(from.Ref, "default")), from.Path)
	if exists(filepath.Join(target, template.FileName)) {
		return target, nil
	}
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	api := strings.TrimSuffix(cmp.Or(os.Getenv("GITHUB_API_URL"), githubAPI), "/")
	response, err := get(ctx, api+path.Join("/repos", from.Repo, "tarball", from.Ref), token, "")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(string(s), ".download")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := unpack(response.Body, from.Path, draft); err != nil {
		return "", contract.ErrNetwork.Errorf("unpack %s: %w", from.Repo, err).Suggest("Try again, or clone the repository and name its directory.")
	}
	if !exists(filepath.Join(draft, template.FileName)) {
		return "", contract.ErrTemplateNotFound.Errorf("%s has no %s", from.Repo, path.Join(from.Path, template.FileName)).
			Suggest("Name the template's directory, as in OWNER/REPO//DIRECTORY.")
	}
	// What is there can only be templates further down, which the draft has too.
	if err := os.RemoveAll(target); err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return "", err
	}
	return target, os.Rename(draft, target)
}

// unpack keeps the regular files under one directory of an archive, less its top directory.
func unpack(archive io.Reader, dir, target string) error {
	plain, err := gzip.NewReader(archive)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	root, err := os.OpenRoot(target)
	if err != nil {
		return err
	}
	defer root.Close()
	bounded := &io.LimitedReader{R: plain, N: maxArchiveBytes}
	entries := tar.NewReader(bounded)
	for range maxArchiveFiles {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			// The checksum is at the very end.
			if _, err = io.Copy(io.Discard, bounded); bounded.N > 0 {
				return err
			}
		} else if err == nil {
			err = keep(root, header, entries, dir)
		}
		if bounded.N == 0 {
			return fmt.Errorf("it holds more than %d GiB", maxArchiveBytes>>30)
		} else if err != nil {
			return err
		}
	}
	return fmt.Errorf("it has more than %d entries", maxArchiveFiles)
}

func keep(root *os.Root, header *tar.Header, content io.Reader, dir string) error {
	_, name, _ := strings.Cut(header.Name, "/")
	if header.Typeflag != tar.TypeReg {
		return nil
	} else if !filepath.IsLocal(name) || path.IsAbs(header.Name) {
		return fmt.Errorf("the entry %q leaves its directory", header.Name)
	}
	name, within := strings.CutPrefix(path.Clean(name), strings.TrimPrefix(dir+"/", "/"))
	if !within {
		return nil
	}
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644|header.FileInfo().Mode()&0o111)
	if err != nil {
		return err
	}
	// A sparse entry could be far larger than the archive.
	if _, err = io.CopyN(file, content, min(header.Size, maxArchiveBytes)); err == nil && header.Size > maxArchiveBytes {
		err = fmt.Errorf("%s is larger than %d GiB", name, maxArchiveBytes>>30)
	}
	return errors.Join(err, file.Close())
}
