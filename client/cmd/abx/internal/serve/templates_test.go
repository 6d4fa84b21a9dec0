//go:build linux

package serve_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/local"
)

type build struct {
	TemplateID, BuildID, Status string
	Reason                      struct{ Message, Step string }
	Logs                        []string
}

func (b build) startPath() string { return "/v2/templates/" + b.TemplateID + "/builds/" + b.BuildID }

func step(kind string, args ...string) store.Step {
	return store.Step{Type: kind, Args: args, FilesHash: "files"}
}

func (m member) request(name string) build {
	return call[build](m, "POST", "/v3/templates", object{"name": name})
}

// put uploads files as a build's archive, and returns the URL that it was given.
func (m member) put(b build, hash string, files map[string]string) string {
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	entries := tar.NewWriter(packed)
	for name, content := range files {
		must(0, entries.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		must(io.WriteString(entries, content))
	}
	must(0, errors.Join(entries.Close(), packed.Close()))
	link := call[struct{ URL string }](m, "GET", "/templates/"+b.TemplateID+"/files/"+hash, nil).URL
	response := must(http.DefaultClient.Do(must(http.NewRequest("PUT", link, &archive))))
	if response.Body.Close(); response.StatusCode != 200 {
		m.Fatalf("the upload: %s", response.Status)
	}
	return link
}

func (m member) awaitBuild(b build, what string, reached func(build) bool) build {
	m.Helper()
	testbed.Eventually(m.T, what, func() bool {
		time.Sleep(20 * time.Millisecond) // to leave the build some of the processor
		b = call[build](m, "GET", "/templates/"+b.TemplateID+"/builds/"+b.BuildID+"/status", nil)
		return reached(b)
	})
	return b
}

func finished(b build) bool { return b.Status == "ready" || b.Status == "error" }

func logged(words string) func(build) bool {
	return func(b build) bool { return strings.Contains(strings.Join(b.Logs, "\n"), words) }
}

func (m member) attempt(name string, recipe object) build {
	m.Helper()
	b := m.request(name)
	call[any](m, "POST", b.startPath(), recipe)
	return m.awaitBuild(b, "the build ends", finished)
}

func (m member) build(name string, recipe object) build {
	m.Helper()
	b := m.attempt(name, recipe)
	if b.Status != "ready" {
		m.Fatalf("%+v", b)
	}
	return b
}

func templateIsBuilt(t *testing.T, database string) {
	w := newWorld(t, database)
	service := w.start()
	red, blue := w.member("red", service), w.member("blue", service)
	large := make([]byte, 3<<20) // several chunks
	rand.Read(large)
	link := red.put(red.request("web"), "files", map[string]string{"src/a b.txt": "copied", "src/.hidden": "", "src/deep/large": string(large)})
	red.expect(401, "wrong", "PUT", strings.Replace(strings.TrimPrefix(link, red.url), "hash=files", "hash=other", 1), nil)
	steps := []store.Step{
		step("USER", "root"), step("ENV", "GREETING", "it's $(no) ${MISSING:-fine}", "PATH", "/opt/tools:$PATH"), step("RUN", "mkdir -p /opt/tools; pwd > /opt/tools/where"),
		step("USER", "user"), step("WORKDIR", "/srv/app"), step("COPY", "src/*", "."), step("COPY", "src/a b.txt", "/opt/tools/", "root", "0755"),
		step("RUN", "echo $RANDOM$RANDOM > stamp; echo to-the-log; command -v 'a b.txt' > found"),
	}
	recipe := object{"fromImage": "e2bdev/base", "steps": steps, "startCmd": "echo \"$GREETING\" > started; sleep 1000", "readyCmd": "test -s started"}
	first := red.build("web", recipe)
	if !logged("to-the-log")(first) || logged("fine")(first) || logged("CACHED")(first) {
		t.Errorf("the log is %q", first.Logs)
	}
	sandbox := red.create(object{"templateID": "Web"})
	want := fmt.Sprintf("user /srv/app copied it's $(no) fine /root /opt/tools/a b.txt %x - user 755", sha256.Sum256(large))
	if got := red.shell(sandbox, `echo $(whoami) $PWD $(cat 'a b.txt' .hidden) $(cat started /opt/tools/where found) $(sha256sum < deep/large) $(stat -c %U deep) $(stat -c %a /opt/tools/a*)`); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if sandbox.TemplateID != first.TemplateID || sandbox.Alias != "web" {
		t.Errorf("got %+v", sandbox)
	}

	stampOf := func(name string) string { return red.shell(red.create(object{"templateID": name}), "cat stamp") }
	stamp := red.shell(sandbox, "cat stamp")
	if again := red.build("web:cached", recipe); !logged("CACHED [9/9]")(again) || stampOf("web:cached") != stamp {
		t.Errorf("the cache was not used: %q", again.Logs)
	}
	steps[7].Force = true
	if forced := red.build("web:forced", recipe); !logged("CACHED [8/9]")(forced) || stampOf("web:forced") == stamp {
		t.Errorf("the last step alone was to run again: %q", forced.Logs)
	}
	call[any](red, "POST", "/templates/tags", object{"target": "web:forced", "tags": []string{"default", "Stable"}})
	call[any](red, "DELETE", "/templates/tags", object{"name": "web", "tags": []string{"forced"}})
	if tags := call[[]struct{ Tag string }](red, "GET", "/templates/web/tags", nil); fmt.Sprint(tags) != "[{cached} {default} {stable}]" || stampOf("web") == stamp {
		t.Errorf("the tags are %v", tags)
	}

	call[any](red, "PATCH", "/v2/templates/web", object{"public": true})
	blue.expect(404, "", "DELETE", "/templates/"+first.TemplateID, nil)
	blue.build("derived", object{"fromTemplate": "red/web:cached"})
	call[any](red, "DELETE", "/templates/web", nil)
	layers := func() (count int) {
		for _, err := range w.provider.Snapshots(t.Context()) {
			count += must(1, err)
		}
		return count
	}
	testbed.Eventually(t, "only the layer that blue builds on is left", func() bool { return layers() == 1 })
	if got := blue.shell(blue.create(object{"templateID": "derived"}), "cat stamp"); got != stamp {
		t.Errorf("got %q", got)
	}
	call[any](blue, "DELETE", "/templates/derived", nil)
	testbed.Eventually(t, "no layer is left", func() bool { return layers() == 0 })
}

// claimsMemory has the builder treat local snapshots as it does those of a virtual machine.
type claimsMemory struct{ *local.Provider }

func (p claimsMemory) Features() []provider.Feature {
	return append(p.Provider.Features(), provider.FeatureMemorySnapshot)
}

func templateIsSavedReady(t *testing.T, database string) {
	w := newWorld(t, database)
	red := w.member("red", w.start(func(c *serve.Config) { c.Provider = claimsMemory{w.provider} }))
	red.build("app", object{"fromTemplate": "base", "startCmd": "test -e first || echo ${WHO:-build} >first; sleep 1000", "readyCmd": "test -s first"})
	if got := red.shell(red.create(object{"templateID": "app", "envVars": object{"WHO": "create"}}), "cat first"); got != "build" {
		t.Errorf("the start command first ran in the %s", got)
	}
}

func snapshotKeepsTemplate(t *testing.T, database string) {
	w := newWorld(t, database)
	red := w.member("red", w.start())
	red.build("app", object{
		"fromTemplate": "base", "steps": []store.Step{step("ENV", "GREETING", "hello")},
		"startCmd": "echo $$ > pid; exec sleep 1000", "readyCmd": `grep -qa 1000 "/proc/$(cat pid)/cmdline"`,
	})
	sandbox, name := red.create(object{"templateID": "app"}), ""
	for range 2 { // a snapshot's snapshot too
		name = call[struct{ SnapshotID string }](red, "POST", "/sandboxes/"+sandbox.SandboxID+"/snapshots", nil).SnapshotID
		sandbox = red.create(object{"templateID": name})
		if got := red.shell(sandbox, `echo $GREETING $(cat "/proc/$(cat pid)/comm")`); got != "hello sleep" {
			t.Errorf("got %q", got)
		}
	}
	call[any](red, "DELETE", "/templates/app", nil)
	if got := red.shell(red.create(object{"templateID": name}), "ls pid"); got != "pid" {
		t.Errorf("without the template: %q", got)
	}
}

func buildsFail(t *testing.T, database string) {
	w := newWorld(t, database)
	red := w.member("red", w.start(func(c *serve.Config) { c.Images = []string{must(serve.ImagePattern("registry.invalid/team/*"))} }))
	good := red.build("app", object{"fromTemplate": "base"})
	for _, c := range []struct {
		recipe      object
		step, words string
	}{
		{object{"steps": []store.Step{step("ENV", "A", "b"), step("RUN", `printf 'a\0\377'; exit 3`)}}, "2", "exit status 3"},
		{object{"steps": []store.Step{step("COPY", "a", "b")}}, "1", "not uploaded"},
		{object{"startCmd": "echo no such module; exit 1", "readyCmd": "false"}, "finalize", "no such module"},
	} {
		c.recipe["fromTemplate"] = "app"
		if b := red.attempt("app", c.recipe); b.Status != "error" || b.Reason.Step != c.step || !strings.Contains(b.Reason.Message, c.words) {
			t.Errorf("got %+v", b)
		}
	}
	red.expect(200, good.BuildID, "GET", "/templates/app/tags", nil)
	red.expect(409, "already", "POST", good.startPath(), object{"fromTemplate": "base"})

	for _, image := range []string{"oci:" + w.home, w.home, "docker-daemon:private", "registry.invalid/teammate/x", strings.TrimPrefix(red.url, "http://") + "/image"} {
		red.expect(400, "", "POST", red.request("app").startPath(), object{"fromImage": image})
	}
	lax := red.at(w.start(func(c *serve.Config) { c.Images = []string{"*"} }))
	lax.expect(400, "snapshots", "POST", lax.request("other").startPath(), object{"fromImage": "localhost/abx-snapshot:theirs", "steps": []store.Step{step("EXPOSE", "80")}})
	for _, bad := range []store.Step{step("FROM", "x"), step("RUN"), step("ENV", "A", "b", "C"), step("COPY", "../a", "b"), step("USER", "a:b"), step("EXPOSE", "80")} {
		red.expect(400, "step 1", "POST", red.request("app").startPath(), object{"fromTemplate": "base", "steps": []store.Step{bad}})
	}
	for _, name := range []string{"", "a b", "app:", "app:a/b", "a\x00"} {
		red.expect(400, "cannot be", "POST", "/v3/templates", object{"name": name})
	}
}

func buildWaitsAndMoves(t *testing.T, database string) {
	w := newWorld(t, database)
	oneSandbox := func(c *serve.Config) { c.MaxSandboxes = 1 }
	first := w.start(oneSandbox)
	red := w.member("red", first)
	inTheWay, b := red.create(nil), red.request("slow")
	call[any](red, "POST", b.startPath(), object{"fromTemplate": "base", "force": true, "steps": []store.Step{
		step("RUN", "echo first-$((1+1))"), step("RUN", "echo second-$((1+1)); until [ -e /tmp/go ]; do sleep 0.02; done"),
	}})
	red.awaitBuild(b, "it waits", logged("Waiting for room"))
	call[any](red, "DELETE", "/sandboxes/"+inTheWay.SandboxID, nil)
	red.awaitBuild(b, "it runs", logged("second-2"))
	red.expect(429, "at a time", "POST", "/sandboxes", object{"templateID": "base"})
	red.expect(200, "[]", "GET", "/sandboxes", nil)

	first.stop()
	red = red.at(w.start(oneSandbox))
	red.awaitBuild(b, "the second step runs again", func(b build) bool { return strings.Count(strings.Join(b.Logs, "\n"), "second-2") == 2 })
	c := must(client.New(client.Options{Provider: w.provider}))
	for info, err := range c.List(t.Context(), client.Filter{}) {
		sb := must(c.Connect(t.Context(), must(info, err).ID))
		_ = sb.Files().Write(t.Context(), "/tmp/go", strings.NewReader("")) // the sandbox may end before the reply
		sb.Close()
	}
	if b = red.awaitBuild(b, "it ends", finished); b.Status != "ready" || strings.Count(strings.Join(b.Logs, "\n"), "first-2") != 1 {
		t.Errorf("got %+v", b)
	}
}

func TestImagePatterns(t *testing.T) {
	for text, want := range map[string]string{
		"library/*": "docker.io/library/*", "acme/*": "docker.io/acme/*", "debian": "docker.io/library/debian", " example.com/* ": "example.com/*", "*": "*",
		"debian:12": "", "deb*": "", "": "", "*/x": "",
	} {
		if got, err := serve.ImagePattern(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
