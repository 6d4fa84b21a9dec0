//go:build linux

package serve_test

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	_ "github.com/agent-sandbox-go/abx/client/image"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// pushBusyBox serves an image that has no bash and no GNU tool, and returns its name.
func pushBusyBox(t *testing.T) string {
	program := testbed.Need(t, "busybox")
	var archive bytes.Buffer
	entries, content := tar.NewWriter(&archive), must(os.ReadFile(program))
	must(0, entries.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(content))}))
	must(entries.Write(content))
	for _, applet := range strings.Fields("sh cat chmod chown dirname gzip id mkdir mktemp mv rm stat tar") {
		must(0, entries.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
	}
	must(0, entries.WriteHeader(&tar.Header{Name: "tools", Typeflag: tar.TypeSymlink, Linkname: "bin"}))
	must(0, entries.Close())
	image := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{Env: []string{"PATH=/bin", "FROM=image"}}}))
	image = must(mutate.AppendLayers(image, static.NewLayer(archive.Bytes(), types.DockerUncompressedLayer)))
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	name := strings.TrimPrefix(server.URL, "http://") + "/busybox"
	must(0, crane.Push(image, name))
	return name
}

func TestATemplateIsBuiltOnAnImage(t *testing.T) {
	t.Parallel()
	image, w := pushBusyBox(t), newWorld(t, store.SQLitePrefix+t.TempDir()+"/state.db")
	red := w.member("red", w.start(func(c *serve.Config) { c.Images = []string{must(serve.ImagePattern(image))} }))
	red.put(red.request("small"), "files", map[string]string{"tree/tools/-note": "through the link"})
	red.build("small", object{"fromImage": image, "steps": []store.Step{
		step("COPY", "tree", "/", "root"), step("USER", "app"), step("WORKDIR", "srv"), step("RUN", `echo "$FROM" '$1' $(id -un) > built`),
	}})
	sandbox := red.create(object{"templateID": "small"})
	if got := red.shell(sandbox, "echo $(cat /srv/built /bin/-note) $(stat -c %F /tools)"); got != "image $1 app through the link symbolic link" {
		t.Errorf("got %q", got)
	}
	call[any](red, "DELETE", "/sandboxes/"+sandbox.SandboxID, nil)
}
