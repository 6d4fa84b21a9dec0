//go:build linux

package serve_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// volume calls the routes to one volume's files.
type volume struct {
	e2bapi.Volume
	of member
}

func (m member) createVolume(name string) volume {
	m.Helper()
	return volume{call[e2bapi.Volume](m, "POST", "/volumes", object{"name": name}), m}
}

func (v volume) send(method, route, body string) (int, string) {
	// Of unknown length, as a stream is.
	request := must(http.NewRequest(method, v.of.url+"/volumecontent/"+v.VolumeID+"/"+route, io.MultiReader(strings.NewReader(body))))
	request.Header.Set("Authorization", "Bearer "+v.Token)
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func (v volume) expect(want int, words, method, route, body string) {
	v.of.Helper()
	if status, text := v.send(method, route, body); status != want || !strings.Contains(text, words) {
		v.of.Errorf("%s %s: got %d %.300s, want %d %s", method, route, status, text, want, words)
	}
}

func (v volume) expectPaths(query, want string) {
	v.of.Helper()
	_, text := v.send("GET", "dir?"+query, "")
	var entries []struct{ Path string }
	must(0, json.Unmarshal([]byte(text), &entries))
	var paths []string
	for _, entry := range entries {
		paths = append(paths, entry.Path)
	}
	if got := strings.Join(paths, " "); got != want {
		v.of.Errorf("got %q, want %q", got, want)
	}
}

func (v volume) mounts() object {
	return object{"templateID": "base", "volumeMounts": []object{{"name": v.Name, "path": "/data"}}}
}

func volumeIsShared(t *testing.T, database string) {
	w := newWorld(t, database)
	service := w.start()
	red := w.member("red", service)
	data := red.createVolume("data")
	data.expect(404, "", "PUT", "file?path=/a/b/note", "")
	data.expect(201, `"mode":448,"uid":7,"gid":1000`, "POST", "dir?path=/a/b&force=true&mode=448&uid=7", "")
	data.expect(201, `"size":4`, "PUT", "file?path=a/b/note", "one\n")
	data.expect(409, "exists", "PUT", "file?path=/a/b/note", "lost")
	data.expect(409, "directory", "PUT", "file?path=/a&force=true", "lost")
	data.expect(400, "mode", "PATCH", "path?path=/a/b/note", `{"mode": 2541}`)
	data.expect(400, "uid", "PUT", "file?path=/new&uid=-1", "")

	sandbox := red.create(data.mounts())
	if got := red.describe(sandbox).VolumeMounts; len(got) != 1 || got[0] != (e2bapi.VolumeMount{Name: "data", Path: "/data"}) {
		t.Errorf("got %v", got)
	}
	if got := red.shell(sandbox, "cd /data/a/b && echo two >> note && touch new && stat -c '%U %a' ."); got != "user 700" {
		t.Errorf("got %q", got)
	}
	data.expect(200, "one\ntwo\n", "GET", "file?path=/a/b/note", "")
	data.expect(200, `"mode":256,"uid":1000,"gid":8`, "PATCH", "path?path=/a/b/note", `{"gid": 8, "mode": 256}`)
	data.expectPaths("path=/", "/a")
	data.expectPaths("path=/a&depth=5", "/a/b /a/b/new /a/b/note")
	data.expect(204, "", "DELETE", "path?path=/a", "")
	data.expect(404, "", "DELETE", "path?path=/a", "")
	data.expect(400, "top", "DELETE", "path?path=/..", "")

	stayer := w.member("red", service)
	call[any](stayer, "DELETE", "/api-keys/"+red.keyID, nil)
	testbed.Eventually(t, "the token to end with its key", func() bool {
		status, _ := data.send("GET", "dir?path=/", "")
		return status == 401
	})
	data.Volume = call[e2bapi.Volume](stayer, "GET", "/volumes/"+data.VolumeID, nil)
	data.expectPaths("path=/", "")
	stayer.expect(409, `\"data\"`, "DELETE", "/volumes/"+data.VolumeID, nil)
	call[any](stayer, "DELETE", "/sandboxes/"+sandbox.SandboxID, nil)
	call[any](stayer, "DELETE", "/volumes/"+data.VolumeID, nil)
	stayer.createVolume("data")
	data.expect(404, "", "GET", "dir?path=/", "")
}

func volumeStaysInside(t *testing.T, database string) {
	w := newWorld(t, database)
	red := w.member("red", w.start())
	data, outside := red.createVolume("data"), t.TempDir()
	must(0, os.WriteFile(filepath.Join(outside, "file"), []byte("the host's"), 0o644))
	if got := red.shell(red.create(data.mounts()), "cd /data; mkfifo pipe; ln -s '"+outside+"' dir; ln -s dir/file file; ln -s .. up; touch -d @999999999999 late"); got != "" {
		t.Fatal(got)
	}
	for _, path := range []string{"file", "dir/file", "up/manifest.json", "pipe"} {
		data.expect(400, "", "GET", "file?path="+path, "")
		data.expect(400, "", "PATCH", "path?path="+path, `{"mode": 511}`)
	}
	data.expect(404, "", "GET", "file?path=../manifest.json", "")
	for parent, status := range map[string]int{"dir": 400, "up": 400, "pipe": 404} {
		data.expect(status, "", "GET", "dir?path="+parent, "")
		data.expect(status, "", "PUT", "file?force=true&path="+parent+"/file", "changed")
		data.expect(status, "", "POST", "dir?path="+parent+"/new", "")
		data.expect(status, "", "DELETE", "path?path="+parent+"/file", "")
	}
	data.expectPaths("path=/&depth=9", "/dir /file /late /pipe /up")
	data.expect(200, `"target":".."`, "GET", "path?path=up", "")
	data.expect(201, `"type":"file"`, "PUT", "file?force=true&path=file", "replaces the link")
	data.expect(204, "", "DELETE", "path?path=dir", "")
	if info := must(os.Stat(filepath.Join(outside, "file"))); info.Size() != 10 || info.Mode()&0o111 != 0 || len(must(os.ReadDir(outside))) != 1 {
		t.Errorf("the host's directory has changed: %v", info)
	}
}

func volumesHaveLimits(t *testing.T, database string) {
	w := newWorld(t, database)
	red := w.member("red", w.start(func(c *serve.Config) { c.MaxVolumes, c.MaxVolumeMiB = 2, 1 }))
	data := red.createVolume("data")
	red.expect(409, "already", "POST", "/volumes", object{"name": "data"})
	red.expect(400, "name", "POST", "/volumes", object{"name": "../data"})
	red.createVolume("more")
	red.expect(429, "2 volumes", "POST", "/volumes", object{"name": "third"})

	half := strings.Repeat("x", 512<<10)
	data.expect(201, "", "PUT", "file?path=/first", half)
	data.expect(429, "1 MiB", "PUT", "file?path=/second", half)
	data.expectPaths("path=/", "/first")
	data.expect(204, "", "DELETE", "path?path=/first", "")
	data.expect(201, "", "PUT", "file?path=/second", half)

	red.shell(red.create(data.mounts()), "cp /data/second /data/third")
	other := red.at(w.start(func(c *serve.Config) { c.MaxVolumeMiB = 1 })) // it has no measure yet
	other.expect(429, "1 MiB", "POST", "/sandboxes", data.mounts())
	data.expect(204, "", "DELETE", "path?path=/third", "")
	other.create(data.mounts())
}
