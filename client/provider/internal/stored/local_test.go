//go:build linux

package stored_test

import (
	"archive/tar"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

const denyKeys = `defaults: {paths: {deny: ["*.key"]}}`

func TestASandboxThatTheReleaseStarted(t *testing.T) {
	old, today := releases(t)
	id := old.create("--env", "A=kept", "--metadata", "team=red", "--retry-key", "job", "--policy", old.save("policy", denyKeys))
	old.abx("exec", id, "echo before >note; echo secret >a.key; mkfifo go")
	process := old.abx("exec", "--background", id, "echo first; cat go")

	expectSame(old, today, "info", id)
	expectSame(old, today, "list")
	today.expect(id, "create", "--retry-key", "job")
	today.expect("kept before", "exec", id, "echo $A $(cat note)")
	today.expectRefusal("denied", "download", id, "a.key", "-")
	today.abx("upload", id, today.save("more", "after"), "more")
	today.expect("after", "download", id, "more", "-")
	today.abx("exec", id, "echo second >go")
	today.expect("first\nsecond", "process", "attach", id, process)
	today.abx("extend", id, "20m")

	// A copy is started from the old sandbox's record and launch description.
	fork := today.abx("fork", id)
	t.Cleanup(func() { today.abx("kill", fork) })
	today.expect("kept before", "exec", fork, "echo $A $(cat note)")
	today.expectRefusal("denied", "download", fork, "a.key", "-")

	today.abx("kill", id)
	today.expectRefusal("E2009", "info", id)
}

func TestALaunchDescriptionOfTheRelease(t *testing.T) {
	old, today := releases(t)
	old = old.with("ABX_SERVER_BINARY=" + filepath.Join(today.dir, "abx-server"))
	id := old.create("--env", "A=kept", "--workdir", "/tmp", "--policy", old.save("policy", denyKeys))
	today.expect("kept /tmp", "exec", id, "touch a.key; echo $A $PWD")
	today.expectRefusal("denied", "download", id, "a.key", "-")
}

func TestASnapshotOfTheRelease(t *testing.T) {
	old, today := releases(t)
	id := old.create("--env", "A=kept", "--policy", old.save("policy", denyKeys))
	old.abx("exec", id, "echo before >note; ln -s note link; chmod 640 note; touch a.key")
	snapshot := old.abx("snapshot", id, "--metadata", "step=1")
	const look = "echo $A; cat link; stat -c '%a %U' note"
	want := old.abx("exec", old.create("--snapshot", snapshot), look)
	old.abx("kill", "--all", "--yes")

	expectSame(old, today, "snapshot", "list")
	today.expect(want, "exec", today.create("--snapshot", snapshot), look)
}

// saveImage writes an image of one layer into the home, and returns its path.
func (r release) saveImage(config v1.Config, content fs.FS) string {
	r.t.Helper()
	var layer strings.Builder
	files := tar.NewWriter(&layer)
	testbed.Check(r.t, files.AddFS(content))
	testbed.Check(r.t, files.Close())
	image, err := crane.Append(empty.Image, r.save("layer.tar", layer.String()))
	testbed.Check(r.t, err)
	file, err := image.ConfigFile()
	testbed.Check(r.t, err)
	file.OS, file.Architecture, file.Config = "linux", runtime.GOARCH, config
	image, err = mutate.ConfigFile(image, file)
	testbed.Check(r.t, err)
	archive := filepath.Join(r.home, "image.tar")
	testbed.Check(r.t, crane.Save(image, "kit:1", archive))
	return archive
}

func TestAnImageOfTheRelease(t *testing.T) {
	old, today := releases(t)
	archive := old.saveImage(v1.Config{WorkingDir: "/srv", Env: []string{"A=kept"}},
		fstest.MapFS{"srv": {Mode: fs.ModeDir | 0o755}, "srv/greeting": {Data: []byte("from the image"), Mode: 0o644}})

	id := old.create("--image", archive)
	old.abx("upload", id, old.save("note", "from the snapshot"), "note")
	snapshot := old.abx("snapshot", id)
	old.abx("kill", id)

	expectSame(old, today, "image", "list")
	today.abx("image", "prune", "--yes") // the snapshot holds the image
	id = today.create("--snapshot", snapshot)
	today.expect("from the image", "download", id, "greeting", "-")
	today.expect("from the snapshot", "download", id, "note", "-")
	today.expect("from the image", "download", today.create("--image", archive), "greeting", "-")
}

// The server and the stage by which it starts a command as root are then of different releases.
func TestAnImagesOwnServerOfTheOtherRelease(t *testing.T) {
	old, today := releases(t)
	for _, pair := range [][2]release{{old, today}, {today, old}} {
		host, image := pair[0], pair[1]
		id := host.create("--mount", filepath.Join(image.dir, "abx-server")+":/opt/own", "--env", "ABX_SERVER_PROGRAM=/opt/own")
		host.expect("/opt/own 1000", "exec", id, "echo $(head -zn1 /proc/1/cmdline | tr -d '\\0') $(id -u)")
		host.expect("0", "exec", id, "--user", "root", "touch f && chown 5 f && id -u")
	}
}

// The release knows only the id 1000, and today's sandbox takes that of the image's user.
func TestTheReleasesServerInAnImageWithItsOwnUser(t *testing.T) {
	old, today := releases(t)
	archive := today.saveImage(v1.Config{User: "app"}, fstest.MapFS{
		"etc":        {Mode: fs.ModeDir | 0o755},
		"etc/passwd": {Data: []byte("root:x:0:0::/root:/bin/sh\napp:x:1001:1002::/tmp:/bin/sh\n"), Mode: 0o644},
	})
	id := today.create("--image", archive, "--mount", filepath.Join(old.dir, "abx-server")+":/opt/abx-server", "--env", "ABX_SERVER_PROGRAM=/opt/abx-server")
	today.expect(old.run("abx-server", "--version"), "exec", id, "--user", "root", "--", "/opt/abx-server", "--version")
}
