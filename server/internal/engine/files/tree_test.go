package files_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

var sampleTime = time.Unix(1700000000, 0)

func sampleTree(t *testing.T) string {
	dir := tempDir(t)
	check(t, os.MkdirAll(dir+"/bin/empty", 0o750))
	check(t, os.WriteFile(dir+"/bin/run", []byte("#!"), 0o755))
	check(t, os.WriteFile(dir+"/frozen", []byte("ice"), 0o444))
	check(t, os.Symlink("bin/run", dir+"/link"))
	check(t, os.Symlink("/nowhere", dir+"/loose"))
	check(t, os.Chtimes(dir+"/frozen", sampleTime, sampleTime))
	check(t, os.Chtimes(dir+"/bin", sampleTime, sampleTime))
	return dir
}

func expectSample(t *testing.T, dir string) {
	t.Helper()
	expectTree(t, dir, "bin drwxr-x---", "bin/empty drwxr-x---", "bin/run -rwxr-xr-x #!", "frozen -r--r--r-- ice",
		"link Lrwxrwxrwx bin/run", "loose Lrwxrwxrwx /nowhere")
	for _, name := range []string{"/bin", "/frozen"} {
		if entry, _ := files.Stat(dir + name); !entry.Modified.Equal(sampleTime) {
			t.Errorf("%s was modified at %v", name, entry.Modified)
		}
	}
}

func TestWalk(t *testing.T) {
	dir := sampleTree(t)
	check(t, os.Symlink("bin", dir+"/dirlink"))
	for want, options := range map[string]files.WalkOptions{
		"bin empty run dirlink frozen link loose": {},
		"bin dirlink frozen link loose":           {MaxDepth: 1},
		"dirlink frozen link loose":               {Keep: func(path string) bool { return path != dir+"/bin" }},
	} {
		var names []string
		check(t, files.Walk(t.Context(), dir, options, func(entry files.Entry) error { names = append(names, entry.Name()); return nil }))
		if got := strings.Join(names, " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNoCallFollowsALink(t *testing.T) {
	for _, stepwise := range []bool{false, true} {
		files.OpenStepwise(t, stepwise)
		dir, outside := tempDir(t), sampleTree(t)
		check(t, os.Symlink(outside, dir+"/swapped"))
		check(t, os.Symlink(outside+"/bin/run", dir+"/last"))
		check(t, write(t, dir+"/own", "", files.WriteOptions{}))
		through := dir + "/swapped"
		second := func(_ any, err error) error { return err }
		_, _, openErr := files.Open(dir + "/last")
		for i, err := range []error{
			openErr,
			write(t, dir+"/last", "x", files.WriteOptions{}),
			write(t, through+"/new/file", "x", files.WriteOptions{}),
			second(files.Stat(through + "/frozen")),
			second(files.MakeDir(through+"/new", nil)),
			second(files.Watch(t.Context(), through, files.WatchOptions{})),
			files.Walk(t.Context(), through, files.WalkOptions{}, nil),
			files.Remove(through + "/bin"),
			files.Move(t.Context(), through+"/frozen", dir+"/taken", files.MoveOptions{}),
			files.Move(t.Context(), dir+"/own", through+"/given", files.MoveOptions{}),
		} {
			if !errors.Is(err, contract.ErrSymlinkDenied) {
				t.Errorf("call %d, stepwise %v, gave %v", i, stepwise, err)
			}
		}
		check(t, files.Move(t.Context(), through, dir+"/a/moved", files.MoveOptions{}))
		check(t, files.Remove(dir+"/a"))
		check(t, files.Remove(dir+"/last"))
		expectTree(t, dir, "own -rw-r--r--")
		expectSample(t, outside)
	}
}

func TestMove(t *testing.T) {
	dir := sampleTree(t)
	for _, c := range []struct {
		source, destination string
		options             files.MoveOptions
		want                error
	}{
		{"/missing", "/made/x", files.MoveOptions{}, fs.ErrNotExist},
		{"/bin", "/bin/made/x", files.MoveOptions{}, contract.ErrInvalidArgument},
		{"/link", "/frozen", files.MoveOptions{CreateOnly: true}, contract.ErrFileExists},
	} {
		if err := files.Move(t.Context(), dir+c.source, dir+c.destination, c.options); !errors.Is(err, c.want) {
			t.Errorf("moving %s gave %v", c.source, err)
		}
	}
	expectSample(t, dir)

	other, err := os.MkdirTemp("/dev/shm", "abx-test-")
	if err != nil {
		t.Skipf("no second file system: %v", err)
	}
	defer os.RemoveAll(other)
	other, _ = filepath.EvalSymlinks(other)
	check(t, files.Move(t.Context(), dir, other+"/far/away", files.MoveOptions{}))
	expectSample(t, other+"/far/away")
	if _, err := files.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the source gave %v", err)
	}
}

func TestTreeRoundTrip(t *testing.T) {
	source, destination := sampleTree(t), tempDir(t)+"/made"
	check(t, os.MkdirAll(source+"/left/out", 0o755))
	var archive bytes.Buffer
	check(t, files.Pack(t.Context(), &archive, source, files.PackOptions{Keep: func(path string) bool { return path != source+"/left" }}))
	for range 2 { // The second goes over read-only files and links.
		check(t, files.Unpack(t.Context(), bytes.NewReader(archive.Bytes()), destination, files.UnpackOptions{}))
		expectSample(t, destination)
	}
	err := files.Unpack(t.Context(), bytes.NewReader(archive.Bytes()), destination, files.UnpackOptions{MaxBytes: 4})
	if !errors.Is(err, contract.ErrPayloadTooLarge) {
		t.Errorf("above the limit: %v", err)
	}
	cut := archive.Bytes()[:bytes.Index(archive.Bytes(), []byte("ice"))+1]
	if err := files.Unpack(t.Context(), bytes.NewReader(cut), destination, files.UnpackOptions{}); !errors.Is(err, contract.ErrInvalidArgument) {
		t.Errorf("cut short: %v", err)
	}
	expectSample(t, destination)
}

// FuzzUnpackStaysInside makes an archive of lines "KIND NAME LINK", and unpacks it beside a canary.
func FuzzUnpackStaysInside(f *testing.F) {
	for _, seed := range []string{
		"0 ../outside/canary", "0 a/../../outside/new", "2 a ../outside\n0 a/canary", "2 a ../outside/canary\n0 a",
		"2 a ../outside\n5 a\n0 a/canary", "1 a ../outside/canary\n0 a", "5 a\n2 a ../outside\n0 a/new", "2 . ..\n0 outside/new",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, script string) {
		var archive bytes.Buffer
		writer := tar.NewWriter(&archive)
		for line := range strings.Lines(script) {
			// Whatever went wrong, nothing could be reached beyond the test's own directory.
			if fields := append(strings.Fields(line), ""); len(fields) > 2 && strings.Count(script, "..") < 4 && !strings.HasPrefix(fields[1], "/") && !strings.HasPrefix(fields[2], "/") {
				_ = writer.WriteHeader(&tar.Header{Typeflag: fields[0][0], Name: fields[1], Linkname: fields[2], Mode: 0o700})
			}
		}
		_ = writer.Close()
		dir := tempDir(t) + "/a/b/c"
		check(t, os.MkdirAll(dir+"/outside", 0o755))
		check(t, os.WriteFile(dir+"/outside/canary", []byte("alive"), 0o644))
		_ = files.Unpack(t.Context(), &archive, dir+"/root", files.UnpackOptions{})
		check(t, os.RemoveAll(dir+"/root"))
		if got := describe(t, dir); !slices.Equal(got, []string{"outside drwxr-xr-x", "outside/canary -rw-r--r-- alive"}) {
			t.Errorf("%q left %q", script, got)
		}
	})
}
