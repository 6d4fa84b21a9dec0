package client_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestFileCalls(t *testing.T) {
	t.Parallel()
	ctx, sb := t.Context(), create(t, client.Spec{})
	files := sb.Files()
	const odd = "a/b/c &?#%+é.txt"
	check(t, files.Write(ctx, odd, strings.NewReader("\xff\x00"), client.WithMode(0o750)))
	check(t, files.Write(ctx, "empty", strings.NewReader("")))
	if got := must(files.Read(ctx, "/home/user/"+odd)); string(got) != "\xff\x00" {
		t.Errorf("read %q", got)
	}
	if info := must(files.Stat(ctx, odd)); info.Size() != 2 || info.Mode() != 0o750 || info.Name() != filepath.Base(odd) {
		t.Errorf("stat: %v", info)
	}
	check(t, files.Mkdir(ctx, "d/e"))
	check(t, files.Mkdir(ctx, "d/e"))
	check(t, files.Move(ctx, "a", "d/f/a"))
	if list := must(files.List(ctx, "d")); len(list) != 2 || list[1].Name() != "f" || !list[1].IsDir() {
		t.Errorf("list: %v", list)
	}
	check(t, files.Remove(ctx, "d"))
	check(t, files.Remove(ctx, "d"))

	_, err := files.Open(ctx, "missing")
	expectError(t, err, fs.ErrNotExist, "missing")
	_, err = files.List(ctx, "missing")
	expectError(t, err, fs.ErrNotExist, "missing")
	_, err = files.Open(ctx, "/tmp")
	expectError(t, err, client.ErrFileOperation, "/tmp")
	expectError(t, files.Move(ctx, "missing", "x"), fs.ErrNotExist, "missing")
	expectError(t, files.Write(ctx, "/usr/x", bytes.NewReader(noise(8<<20))), fs.ErrPermission, "/usr")
	expectError(t, files.Remove(ctx, ""), client.ErrInvalidArgument)
	if files.Mkdir(ctx, "empty") == nil {
		t.Error("made a directory over a file")
	}
	if got := sh(t, sb, "ls -A"); got != "empty" {
		t.Errorf("left: %q", got)
	}
}

func TestInterruptedWriteLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	sb, direct, proxy := behindProxy(t, "")
	ctx, data := t.Context(), noise(4<<20)
	check(t, sb.Files().Write(ctx, "f", strings.NewReader("old")))
	cutHalfwayOnce := func() {
		sent := 0
		proxy.Judge(func(_ bool, chunk []byte) testbed.Verdict {
			if sent += len(chunk); sent-len(chunk) < 2<<20 && sent >= 2<<20 {
				return testbed.CutInside
			}
			return testbed.Pass
		})
	}
	cutHalfwayOnce()
	expectError(t, sb.Files().Write(ctx, "f", io.MultiReader(bytes.NewReader(data))), client.ErrConnection)
	broken := errors.New("the source broke")
	if err := sb.Files().Write(ctx, "f", io.MultiReader(bytes.NewReader(data), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	if got := sh(t, direct, "ls -A; cat f"); got != "f\nold" {
		t.Fatalf("got %.40q", got)
	}

	cutHalfwayOnce()
	check(t, sb.Files().Write(ctx, "f", bytes.NewReader(data)))
	if got := must(direct.Files().Read(ctx, "f")); sha256.Sum256(got) != sha256.Sum256(data) {
		t.Errorf("the repeated write left %d bytes", len(got))
	}
}

// Each transfer takes longer than a lost connection would be waited for.
func TestTransfersOverASlowLinkHaveNoDeadline(t *testing.T) {
	t.Parallel()
	sb, _, proxy := behindProxy(t, "4")
	ctx, data := t.Context(), noise(20<<20)
	carried := 0
	proxy.Judge(func(_ bool, chunk []byte) testbed.Verdict {
		carried += len(chunk)
		time.Sleep(time.Duration(len(chunk)) * time.Second / (4 << 20))
		return testbed.Pass
	})
	check(t, sb.Files().Write(ctx, "f", io.MultiReader(bytes.NewReader(data))))
	got := must(sb.Files().Read(ctx, "f"))
	if proxy.Judge(nil); sha256.Sum256(got) != sha256.Sum256(data) || carried < 2*len(data) {
		t.Errorf("%d bytes came back, and the link carried %d", len(got), carried)
	}
}

func TestWriteKeepsModeAndLinkAndIsWatchedAsAWrite(t *testing.T) {
	t.Parallel()
	ctx, sb := t.Context(), create(t, client.Spec{})
	sh(t, sb, "mkdir -p w/sub; echo old > w/sub/tool; chmod 751 w/sub/tool; ln -s w/sub/tool link")
	events := must(sb.Files().Watch(ctx, "w", client.WatchOptions{Recursive: true}))
	check(t, sb.Files().Write(ctx, "link", strings.NewReader("new")))
	if got := sh(t, sb, "stat -c %a w/sub/tool; readlink link; cat w/sub/tool; mkdir w/done"); got != "751\nw/sub/tool\nnew" {
		t.Errorf("got %q", got)
	}
	written := false
	for event, err := range events {
		check(t, err)
		if event == (client.FileEvent{Name: "done", Op: client.FileCreate}) {
			break
		}
		if written = written || event.Op == client.FileWrite; event.Name != "sub/tool" {
			t.Errorf("the watcher saw %v", event)
		}
	}
	if !written {
		t.Error("the watcher saw no write")
	}
}

func TestWatchEndsWithItsContext(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	_, err := sb.Files().Watch(t.Context(), "missing", client.WatchOptions{})
	expectError(t, err, fs.ErrNotExist)
	ctx, cancel := context.WithCancel(t.Context())
	events := must(sb.Files().Watch(ctx, ".", client.WatchOptions{}))
	cancel()
	for _, err = range events {
	}
	expectError(t, err, context.Canceled)
}

func TestFS(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	sh(t, sb, "mkdir -p a/b void; seq 30 > a/b/n.txt; : > empty; echo x > 'with space'; ln -s a/b/n.txt link")
	check(t, fstest.TestFS(sb.Files().FS(t.Context(), "/home/user"), "a/b/n.txt", "empty", "with space", "link", "void"))
}

func TestTrees(t *testing.T) {
	t.Parallel()
	ctx, sb := t.Context(), create(t, client.Spec{})
	source, back := t.TempDir(), filepath.Join(t.TempDir(), "new/back")
	const describe = `find . -mindepth 1 -printf '%p %y %m %l\n' | LC_ALL=C sort; cat bin/run`
	onHost := func(dir, line string) string {
		cmd := exec.Command("sh", "-c", line)
		cmd.Dir = dir
		return strings.TrimSpace(string(must(cmd.Output())))
	}
	onHost(source, `mkdir -p bin void a/node_modules; echo hi > bin/run; chmod 750 bin/run; chmod 700 void; ln -s bin/run link; ln -s /nowhere dangling; touch a/node_modules/x a/x.log keep.tmp`)
	var progress int64
	check(t, sb.Files().Upload(ctx, source, "project", client.WithExclude("node_modules", "a/*.log"), client.WithProgress(func(n int64) { progress = n })))
	want := onHost(source, "rm -r a/node_modules a/x.log; "+describe)
	if got := sh(t, sb, describe, client.WithDir("project")); got != want || progress == 0 {
		t.Errorf("uploaded, with progress %d:\n%s\nwant:\n%s", progress, got, want)
	}
	for range 2 { // the second merges into the first
		check(t, sb.Files().Download(ctx, "project", back, client.WithExclude("*.tmp")))
		if got, want := onHost(back, describe), onHost(source, "rm -f keep.tmp; "+describe); got != want {
			t.Errorf("downloaded:\n%s\nwant:\n%s", got, want)
		}
	}

	check(t, sb.Files().Upload(ctx, source+"/bin/run", "one"))
	check(t, sb.Files().Download(ctx, "one", back+"/one"))
	if info := must(os.Stat(back + "/one")); info.Mode() != 0o750 || info.Size() != 3 {
		t.Errorf("one file came back as %v", fs.FormatFileInfo(info))
	}
	expectError(t, sb.Files().Upload(ctx, source+"/missing", "x"), fs.ErrNotExist, "on this machine", "missing")
	expectError(t, sb.Files().Download(ctx, "missing", back+"/x"), fs.ErrNotExist, "missing")
	expectError(t, sb.Files().Download(ctx, "project", back, client.WithExclude("[")), client.ErrInvalidArgument, "[")
}

func TestTreeWithNamesThatAreNotUTF8(t *testing.T) {
	t.Parallel()
	ctx, sb, dir := t.Context(), create(t, client.Spec{}), t.TempDir()
	check(t, os.MkdirAll(dir+"/up/caf\xe9", 0o755))
	check(t, os.WriteFile(dir+"/up/caf\xe9/men\xfc", []byte("kept"), 0o644))
	check(t, os.Symlink("up", dir+"/link"))
	check(t, sb.Files().Upload(ctx, dir+"/link", "tree"))
	check(t, sb.Files().Download(ctx, "tree", dir+"/down"))
	if got := must(os.ReadFile(dir + "/down/caf\xe9/men\xfc")); string(got) != "kept" {
		t.Errorf("got %q", got)
	}
}
