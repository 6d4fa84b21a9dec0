//go:build linux

package image

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/agent-sandbox-go/abx/client/internal/imagesource"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func imageOf(entries string) v1.Image {
	layer := must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive(entries))), nil }))
	return must(mutate.AppendLayers(empty.Image, layer))
}

func contentOf(t *testing.T, cache *Cache, reference string) string {
	t.Helper()
	image, err := cache.open(t.Context(), reference, false, nil)
	if err != nil {
		t.Error(err)
		return ""
	}
	defer localstate.Release(image.Hold)
	return listing(t, filepath.Join(image.Dir(), "tree"))
}

func TestRegistry(t *testing.T) {
	var requests atomic.Int64
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if user, password, _ := r.BasicAuth(); user != "me" || password != "pw" {
			w.Header().Set("Www-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	reference := host + "/app:1"
	push := func(image v1.Image) {
		check(t, remote.Write(must(name.ParseReference(reference)), image, remote.WithAuth(&authn.Basic{Username: "me", Password: "pw"})))
	}
	push(imageOf("v=1"))
	cache, config := must(OpenCache(t.TempDir())), t.TempDir()
	t.Setenv("HOME", config)
	t.Setenv("DOCKER_CONFIG", config)

	if _, err := cache.Pull(t.Context(), reference, nil); !errors.Is(err, contract.ErrInvalidCredentials) {
		t.Errorf("without a login: %v", err)
	}
	check(t, os.WriteFile(config+"/config.json", fmt.Appendf(nil, `{"auths": {%q: {"auth": "bWU6cHc="}}}`, host), 0o600))
	if _, err := cache.Pull(t.Context(), host+"/app:2", nil); !errors.Is(err, contract.ErrTemplateNotFound) {
		t.Errorf("an unknown tag: %v", err)
	}

	var pulls sync.WaitGroup
	for range 4 {
		pulls.Go(func() {
			if got := contentOf(t, cache, reference); got != "v=1" {
				t.Errorf("one of several pulls at once gives %q", got)
			}
		})
	}
	pulls.Wait()
	push(imageOf("v=2"))
	before := requests.Load()
	if got := contentOf(t, cache, reference); got != "v=1" || requests.Load() != before {
		t.Errorf("a cached tag gives %q after %d requests", got, requests.Load()-before)
	}

	var last provider.Progress
	pulled := must(cache.Pull(t.Context(), reference, func(p provider.Progress) { last = p }))
	if got := contentOf(t, cache, reference); got != "v=2" || last.Total == 0 || last.Done != last.Total {
		t.Errorf("a pull gives %q, and ends with the progress %+v", got, last)
	}
	if images := must(cache.List()); len(images) != 2 || images[0].ID != pulled.ID || images[0].References[0] != reference || len(images[1].References) != 0 {
		t.Errorf("the list is %+v", images)
	}

	inUse := must(cache.open(t.Context(), reference, false, nil))
	if removed := must(cache.Prune()); len(removed) != 1 || removed[0].ID == pulled.ID {
		t.Errorf("with one image in use, prune removed %+v", removed)
	}
	localstate.Release(inUse.Hold)
	must(cache.Prune())
	if got := listing(t, cache.root.Images()); got != aliasDir+"/" {
		t.Errorf("prune left %s", got)
	}
}

func TestFiles(t *testing.T) {
	cache, dir := must(OpenCache(t.TempDir())), t.TempDir()
	tag := must(name.NewTag("app:1"))
	check(t, tarball.WriteToFile(dir+"/saved.tar", tag, imageOf("from=archive")))
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	check(t, tarball.Write(tag, imageOf("from=gzip"), zipper))
	check(t, zipper.Close())
	check(t, os.WriteFile(dir+"/saved.tgz", zipped.Bytes(), 0o600))
	here := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	platforms := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: imageOf("from=other"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: imageOf("from=layout"), Descriptor: v1.Descriptor{Platform: &here}})
	check(t, must(layout.Write(dir+"/oci", empty.Index)).AppendIndex(platforms))

	t.Chdir(dir)
	for reference, want := range map[string]string{
		"./saved.tar": "from=archive", "docker-archive:saved.tar": "from=archive", dir + "/saved.tgz": "from=gzip", "oci:oci": "from=layout",
	} {
		if got := contentOf(t, cache, reference); got != want {
			t.Errorf("%s gives %q", reference, got)
		}
	}
	check(t, tarball.WriteToFile(dir+"/saved.tar", tag, imageOf("from="+strings.Repeat("new", 9)+" more=1")))
	if got := contentOf(t, cache, "./saved.tar"); !strings.Contains(got, "new") {
		t.Errorf("a file that was saved again gives %q", got)
	}
}

// impostor has the configuration, and so the id, of another image.
type impostor struct {
	v1.Image
	other v1.Image
}

func (i impostor) Layers() ([]v1.Layer, error) { return i.other.Layers() }

func TestBadImagesLeaveNothing(t *testing.T) {
	cache, dir := must(OpenCache(t.TempDir())), t.TempDir()
	config := must(imageOf("a=1").ConfigFile())
	config.Architecture = "s390x"
	check(t, tarball.WriteToFile(dir+"/foreign.tar", must(name.NewTag("app:1")), must(mutate.ConfigFile(imageOf("a=1"), config))))
	check(t, tarball.WriteToFile(dir+"/whole.tar", must(name.NewTag("app:1")), imageOf("a=1")))
	check(t, os.WriteFile(dir+"/cut.tar", must(os.ReadFile(dir + "/whole.tar"))[:1600], 0o600))
	check(t, os.WriteFile(dir+"/text", []byte("not an archive"), 0o600))
	for reference, cause := range map[string]string{
		dir + "/foreign.tar": "s390x", dir + "/cut.tar": "whole Linux image", dir + "/text": "whole Linux image", dir + "/missing": "no such file",
		dir: "index.json", "Not A Name": "not an image reference",
	} {
		_, err := cache.Pull(t.Context(), reference, nil)
		if _, coded := errors.AsType[*contract.Error](err); !coded || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", reference, err)
		}
	}
	forged := &imagesource.Source{Open: func(context.Context, string) (v1.Image, func(), error) {
		return impostor{imageOf("a=1"), imageOf("a=bad")}, func() {}, nil
	}}
	if _, err := cache.fetch(t.Context(), forged, func(provider.Progress) {}); err == nil || !strings.Contains(err.Error(), "digest") {
		t.Errorf("an image with the layers of another: %v", err)
	}
	if ids := must(cache.ids()); len(ids) != 0 {
		t.Errorf("the cache holds %v", ids)
	}
}
