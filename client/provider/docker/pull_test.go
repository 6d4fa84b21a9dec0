package docker_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	moby "github.com/moby/moby/client"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/docker"
)

func TestMissingImageIsPulled(t *testing.T) {
	e := newEngine(t, docker.Options{})
	if e.isPodman() || e.gateway() == "" {
		t.Skip("only a Docker on this machine pulls from a registry on loopback without TLS")
	}
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "pw" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, dir := strings.TrimPrefix(server.URL, "http://"), t.TempDir()
	reference := host + "/private:1"
	e.save(filepath.Join(dir, "image.tar"))
	image := must(mutate.AppendLayers(must(tarball.ImageFromPath(filepath.Join(dir, "image.tar"), nil)), must(random.Layer(1<<20, types.DockerLayer))))
	check(t, remote.Write(must(name.ParseReference(reference)), image, remote.WithAuth(&authn.Basic{Username: "me", Password: "pw"})))

	t.Setenv("DOCKER_CONFIG", dir)
	_, err := e.try(client.Spec{Image: reference})
	expectError(t, err, client.ErrTemplateNotFound, "docker login")
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"auths": {%q: {"username": "me", "password": "pw"}}}`, host), 0o600))
	_, err = e.try(client.Spec{Image: host + "/absent:1"})
	expectError(t, err, client.ErrTemplateNotFound, "absent")

	var last provider.Progress
	t.Cleanup(func() { must(e.api.ImageRemove(context.Background(), reference, moby.ImageRemoveOptions{})) })
	expectOutput(t, e.create(client.Spec{Image: reference, Progress: func(p provider.Progress) { last = p }}), "echo ok", "ok")
	if last.Step != "pulling "+reference || last.Total < 1<<20 || last.Done != last.Total {
		t.Errorf("the last progress is %+v", last)
	}
}
