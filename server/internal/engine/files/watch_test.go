package files_test

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
)

var opNames = map[files.Op]string{
	files.Created: "create", files.Written: "write", files.Removed: "remove", files.Renamed: "rename", files.AttributesChanged: "chmod",
}

// watch returns a function that checks the events since its last call.
func watch(t *testing.T, dir string, options files.WatchOptions) (*files.Watcher, func(want ...string)) {
	watcher, err := files.Watch(t.Context(), dir, options)
	check(t, err)
	return watcher, func(want ...string) {
		t.Helper()
		check(t, os.Symlink("x", dir+"/mark"))
		check(t, os.Remove(dir+"/mark"))
		var got []string
		for event := range watcher.Events() {
			if event.Path != dir+"/mark" {
				got = append(got, opNames[event.Op]+" "+strings.TrimPrefix(event.Path, dir+"/"))
			} else if event.Op == files.Removed {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWatchShowsAWriteAndNoTemporaryName(t *testing.T) {
	dir := tempDir(t)
	_, expect := watch(t, dir, files.WatchOptions{})
	check(t, write(t, dir+"/f", "one", files.WriteOptions{Mode: new(uint32(0o755))}))
	expect("create f", "chmod f", "write f")
	check(t, write(t, dir+"/f", "two", files.WriteOptions{}))
	expect("write f")
	check(t, os.Rename(dir+"/f", dir+"/#12"))
	check(t, os.Chmod(dir+"/#12", 0o600))
	expect("rename f", "create #12", "chmod #12")
	check(t, os.Remove(dir+"/#12"))
	expect("remove #12")
}

func TestRecursiveWatchFollowsDirectories(t *testing.T) {
	dir, outside := tempDir(t), tempDir(t)
	check(t, os.MkdirAll(dir+"/old/deep", 0o755))
	check(t, os.MkdirAll(outside+"/new/sub", 0o755))
	check(t, os.Mkdir(dir+"/private", 0o755))
	watcher, expect := watch(t, dir, files.WatchOptions{Recursive: true, Keep: func(path string) bool { return path != dir+"/private" }})
	check(t, os.Symlink("x", dir+"/old/deep/a"))
	check(t, os.Symlink("x", dir+"/private/a"))
	check(t, os.Rename(outside+"/new", dir+"/new"))
	expect("create old/deep/a", "create new", "create new/sub")
	check(t, os.Rename(dir+"/new", dir+"/renamed"))
	expect("rename new", "create renamed", "create renamed/sub")
	check(t, os.Rename(dir+"/old", outside+"/old"))
	check(t, os.Remove(outside+"/old/deep/a"))
	check(t, os.Symlink("x", dir+"/renamed/sub/b"))
	expect("rename old", "create renamed/sub/b")
	check(t, os.RemoveAll(dir))
	for range watcher.Events() {
	}
	if !errors.Is(watcher.Err(), fs.ErrNotExist) {
		t.Errorf("the watch ended with %v", watcher.Err())
	}
}
