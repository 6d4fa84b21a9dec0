package store

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	indexPrefix   = "registry:"
	maxIndexBytes = 4 << 20
)

// Listed is an entry of an index.
type Listed struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	// URL leads to a .tar.gz or, from an index on disk, to a directory. It may be relative to the index.
	URL string `json:"url"`
	// Digest is that of the .tar.gz.
	Digest string `json:"sha256,omitempty"`
}

func isURL(text string) bool { return strings.Contains(text, "://") }

// ReadIndex lists the plugins in the index at a URL or a path.
func ReadIndex(ctx context.Context, index string, allowInsecure bool) ([]Listed, error) {
	if index == "" {
		return nil, contract.ErrConfig.Errorf("no index of plugins is named").Suggest("Give --index its URL or its path, or set ABX_PROVIDER_REGISTRY.")
	}
	content, err := readAll(ctx, index, allowInsecure, maxIndexBytes)
	if err != nil {
		return nil, err
	}
	var decoded struct{ Providers []Listed }
	if err := json.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), &decoded); err != nil {
		return nil, contract.ErrPluginInstall.Errorf("the index is not the JSON that was expected: %w", err)
	}
	return decoded.Providers, nil
}

func readAll(ctx context.Context, location string, allowInsecure bool, limit int64) ([]byte, error) {
	body, err := open(ctx, location, allowInsecure)
	if _, isCoded := errors.AsType[*contract.Error](err); isCoded {
		return nil, err
	}
	var content []byte
	if err == nil {
		defer body.Close()
		content, err = io.ReadAll(io.LimitReader(body, limit+1))
	}
	if int64(len(content)) > limit {
		err = fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	if err != nil {
		return nil, contract.ErrPluginInstall.Errorf("read %q: %w", location, err)
	}
	return content, nil
}

func open(ctx context.Context, location string, allowInsecure bool) (io.ReadCloser, error) {
	if !isURL(location) {
		return os.Open(location)
	}
	if err := checkURL(location, allowInsecure, "https"); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{Timeout: fetchTimeout, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if len(before) > 5 {
			return errors.New("there are too many redirects")
		}
		return checkURL(next.URL.String(), allowInsecure, "https")
	}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("the server answered %d", response.StatusCode)
	}
	return response.Body, nil
}

func fetchListed(ctx context.Context, request Request, draft string) (origin Origin, _ Trust, err error) {
	id, index := strings.TrimPrefix(strings.TrimSpace(request.Source), indexPrefix), strings.TrimSpace(request.Index)
	listed, err := ReadIndex(ctx, index, request.AllowInsecure)
	if err != nil {
		return origin, "", err
	}
	at := slices.IndexFunc(listed, func(entry Listed) bool { return entry.ID == id })
	if at < 0 {
		return origin, "", contract.ErrProviderNotFound.Errorf("the index has no plugin named %q", id).Suggest("See `abx provider search`.")
	}
	entry := listed[at]
	if !isURL(index) {
		if index, err = filepath.Abs(index); err != nil {
			return origin, "", err
		}
	}
	origin = Origin{Type: "registry", URL: index}
	location, err := resolve(index, entry.URL)
	if err != nil {
		return origin, "", err
	}
	if info, err := os.Stat(location); err == nil && info.IsDir() && entry.Digest == "" {
		return origin, Local, copyDir(location, draft)
	}
	archive, err := readAll(ctx, location, request.AllowInsecure, maxTreeBytes)
	if err != nil {
		return origin, "", err
	}
	trust := Unpinned
	if sum := sha256.Sum256(archive); strings.EqualFold(entry.Digest, hex.EncodeToString(sum[:])) {
		trust = Pinned
	} else if entry.Digest != "" {
		return origin, "", contract.ErrPluginIntegrity.Errorf("the plugin's archive does not have the digest that the index gives").Suggest("Report it to the index's keeper.")
	}
	return origin, trust, unpack(archive, draft)
}

// resolve never leads from an index on the network to a file of this machine.
func resolve(index, reference string) (string, error) {
	if !isURL(index) && !isURL(reference) {
		return filepath.Join(filepath.Dir(index), reference), nil
	}
	if !isURL(index) {
		return reference, nil
	}
	base, err := url.Parse(index)
	if err == nil {
		base, err = base.Parse(reference)
	}
	if err != nil || base.Host == "" {
		return "", errors.New("the index's entry has a malformed URL")
	}
	return base.String(), nil
}

// unpack takes a plugin from the top of a .tar.gz, or from the one directory there.
func unpack(archive []byte, draft string) error {
	var top string
	err := eachFile(archive, func(name string, _ fs.FileMode, _ io.Reader) error {
		if dir, file := path.Split(name); file == manifest.FileName && strings.Count(dir, "/") <= 1 && top != "/" {
			top = "/" + dir
		}
		return nil
	})
	if err != nil {
		return err
	}
	to := newTreeWriter(draft)
	return eachFile(archive, func(name string, mode fs.FileMode, content io.Reader) error {
		return to.add(strings.TrimPrefix(name, strings.TrimPrefix(top, "/")), mode, content)
	})
}

func eachFile(archive []byte, visit func(name string, mode fs.FileMode, content io.Reader) error) error {
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return fmt.Errorf("it is not a .tar.gz: %w", err)
	}
	for entries := tar.NewReader(io.LimitReader(plain, 2*maxTreeBytes)); ; {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("its archive is damaged, or too large: %w", err)
		case header.Typeflag == tar.TypeDir || header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		mode := header.FileInfo().Mode()
		if header.Typeflag != tar.TypeReg {
			mode = fs.ModeIrregular
		}
		if err := visit(strings.TrimPrefix(header.Name, "./"), mode, entries); err != nil {
			return err
		}
	}
}
