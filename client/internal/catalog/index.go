package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/yamlnode"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	githubFiles     = "https://raw.githubusercontent.com/"
	defaultIndexURL = githubFiles + "alibaba-agent-sandbox/awesome-templates/main/awesome-templates.yaml"
	indexFreshFor   = time.Hour
	indexTimeout    = 20 * time.Second
	maxIndexBytes   = 8 << 20
	metaVersion     = 1
)

// Statuses are those that an entry of the index may have.
var Statuses = []string{"community", "official", "experimental"}

// Listing is an entry of the index.
type Listing struct {
	Name string `json:"name"`
	Source
	Description  string   `json:"description"`
	Author       string   `json:"author"`
	Tags         []string `json:"tags"`
	Capabilities []string `json:"capabilities"`
	Status       string   `json:"status"`
}

// Matches reports whether the query is in the name, description, author or a tag.
func (l Listing) Matches(query string) bool {
	return slices.ContainsFunc(append([]string{l.Name, l.Description, l.Author}, l.Tags...), func(text string) bool {
		return strings.Contains(strings.ToLower(text), strings.ToLower(strings.TrimSpace(query)))
	})
}

// Index is the list of published templates.
type Index struct {
	// URL may also be a file. Empty means the public index.
	URL string
	// Home is where the copy is kept.
	Home string
	// GitHubToken is sent only to GitHub, and Token wherever URL leads.
	GitHubToken, Token string
	Warn               func(format string, args ...any)
}

// indexMeta describes the copy. The Python CLI writes the same file, without a version.
type indexMeta struct {
	Version   int     `json:"version"`
	SourceURL string  `json:"source_url"`
	ETag      string  `json:"etag"`
	FetchedAt float64 `json:"fetched_at"`
}

// Load returns the entries. A copy that is fresh serves unless refresh is set, and a
// stale one if the index cannot be fetched.
func (x Index) Load(ctx context.Context, refresh bool) ([]Listing, error) {
	source := cmp.Or(strings.TrimSpace(x.URL), defaultIndexURL)
	if !strings.Contains(source, "://") {
		file, err := os.Open(source)
		if err != nil {
			return nil, contract.ErrTemplateParse.Errorf("read the index: %v", err).Suggest("Correct its path.")
		}
		defer file.Close()
		_, listings, err := readIndex(source, file)
		return listings, err
	}
	copyPath := filepath.Join(x.Home, "index", "awesome-templates.yaml")
	metaPath := strings.TrimSuffix(copyPath, ".yaml") + ".meta.json"
	meta, kept := readCopy(source, copyPath, metaPath)
	if age := time.Since(time.Unix(int64(meta.FetchedAt), 0)); kept != nil && !refresh && age >= 0 && age < indexFreshFor {
		return kept, nil
	}

	fetching, cancel := context.WithTimeout(ctx, indexTimeout)
	defer cancel()
	token := x.Token
	if strings.HasPrefix(source, githubFiles) {
		token = cmp.Or(token, x.GitHubToken)
	}
	var data []byte
	listings := kept
	response, err := get(fetching, source, token, meta.ETag)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusNotModified {
			data, listings, err = readIndex("the index", response.Body)
			meta.ETag = response.Header.Get("ETag")
		}
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, contract.ErrTemplateParse):
		return nil, err
	case err != nil && kept != nil:
		x.Warn("warning: using an older copy of the index: %s", contract.AsError(err).Message)
		return kept, nil
	case errors.Is(err, contract.ErrTemplateNotFound):
		return nil, contract.ErrNetwork.Errorf("the index is not at its address").Suggest("Correct ABX_TEMPLATE_INDEX_URL or --index-url.")
	case err != nil:
		return nil, err
	case data != nil:
		// The description goes first, so that it never vouches for another index's copy.
		if err = os.RemoveAll(metaPath); err == nil {
			err = write(copyPath, data)
		}
	}
	if err == nil {
		err = writeJSON(metaPath, indexMeta{metaVersion, source, meta.ETag, float64(time.Now().Unix())})
	}
	if err != nil {
		x.Warn("warning: cannot keep a copy of the index: %v", err)
	}
	return listings, nil
}

// readCopy returns nothing unless there is a whole copy of this source.
func readCopy(source, copyPath, metaPath string) (meta indexMeta, listings []Listing) {
	described, _ := os.ReadFile(metaPath)
	if json.Unmarshal(described, &meta) != nil || meta.SourceURL != source || meta.Version > metaVersion {
		return indexMeta{}, nil
	}
	file, err := os.Open(copyPath)
	if err == nil {
		defer file.Close()
		_, listings, err = readIndex(copyPath, file)
	}
	if err != nil {
		return indexMeta{}, nil
	}
	return meta, listings
}

// Find returns where a published template is. A miss forces one refresh.
func (x Index) Find(ctx context.Context, name string) (Source, error) {
	for _, refresh := range []bool{false, true} {
		listings, err := x.Load(ctx, refresh)
		if err != nil {
			return Source{}, err
		}
		for _, listing := range listings {
			if strings.EqualFold(listing.Name, name) {
				return listing.Source, nil
			}
		}
	}
	return Source{}, contract.ErrTemplateNotFound.Errorf("the index has no template %q", name).
		Suggest("Look for it with `abx template search`, or name a directory or OWNER/REPO.")
}

func readIndex(name string, r io.Reader) (data []byte, listings []Listing, err error) {
	if data, err = io.ReadAll(io.LimitReader(r, maxIndexBytes+1)); err != nil {
		return nil, nil, contract.ErrNetwork.Errorf("read %s: %w", name, err)
	} else if len(data) > maxIndexBytes {
		return nil, nil, contract.ErrTemplateParse.Errorf("%s is larger than %d MiB", name, maxIndexBytes>>20)
	}
	root, err := yamlnode.Read(name, data)
	if err != nil {
		return nil, nil, err
	}
	if version, ok := root.Get("schema_version"); ok && version.Scalar() != "1" {
		version.Fail("this release reads only version 1")
	}
	seen := map[string]bool{}
	entries, _ := root.Get("templates")
	listings = yamlnode.List(entries, func(v yamlnode.Value) Listing {
		l := readListing(v)
		if seen[strings.ToLower(l.Name)] {
			v.Fail("two templates have the name %q", l.Name)
		}
		seen[strings.ToLower(l.Name)] = true
		return l
	})
	return data, listings, root.Err()
}

func readListing(v yamlnode.Value) Listing {
	l := Listing{Status: Statuses[0], Tags: []string{}, Capabilities: []string{}}
	texts := map[string]*string{
		"name": &l.Name, "repo": &l.Repo, "path": &l.Path, "ref": &l.Ref, "description": &l.Description, "author": &l.Author, "status": &l.Status,
	}
	lists := map[string]*[]string{"tags": &l.Tags, "capabilities": &l.Capabilities}
	v.Entries(func(key string, v yamlnode.Value) {
		if text := texts[key]; text != nil {
			*text = strings.TrimSpace(v.Scalar())
		} else if list := lists[key]; list != nil {
			*list = yamlnode.List(v, yamlnode.Value.Scalar)
		}
	})
	switch err := l.normalise(); {
	case l.Name == "":
		v.Fail("the key name is missing")
	case err != nil:
		v.Fail("%v", err)
	case !slices.Contains(Statuses, l.Status):
		v.Fail("the status %q is not one of %s", l.Status, strings.Join(Statuses, ", "))
	}
	return l
}

// get returns a reply of 200, or of 304 if there is an etag. Its errors quote only the host.
func get(ctx context.Context, address, token, etag string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, contract.ErrConfig.Errorf("the address of the index or of GitHub is no URL")
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err
		}
		return nil, contract.ErrNetwork.Errorf("fetch from %s: %w", request.URL.Host, err)
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusNotModified && etag != "" {
		return response, nil
	}
	response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotFound:
		return nil, contract.ErrTemplateNotFound.Errorf("%s has no %s", request.URL.Host, request.URL.Path).
			Suggest("Check the name and the ref, and set GITHUB_TOKEN if the repository is private.")
	case response.Header.Get("X-RateLimit-Remaining") == "0":
		return nil, contract.ErrNetwork.Errorf("the rate limit of %s is used up", request.URL.Host).Suggest("Set GITHUB_TOKEN, or try again later.")
	}
	return nil, contract.ErrNetwork.Errorf("%s answers %s", request.URL.Host, response.Status)
}
