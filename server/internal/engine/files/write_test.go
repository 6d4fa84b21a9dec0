package files_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func tempDir(t testing.TB) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	return dir
}

func write(t *testing.T, path, content string, options files.WriteOptions) error {
	_, err := files.Write(t.Context(), path, strings.NewReader(content), options)
	return err
}

// describe lists a tree without the package under test, one "name mode content" an entry.
func describe(t testing.TB, root string) (lines []string) {
	t.Helper()
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprint(path[len(root)+1:], " ", info.Mode(), " ", content)))
		return nil
	}))
	return lines
}

func expectTree(t testing.TB, root string, want ...string) {
	t.Helper()
	if got := describe(t, root); !slices.Equal(got, want) {
		t.Errorf("the tree is\n%q, want\n%q", got, want)
	}
}

func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	m.Run()
}

func TestWriteMakesParents(t *testing.T) {
	dir := tempDir(t)
	check(t, write(t, dir+"/a/b/c.txt", "text", files.WriteOptions{}))
	check(t, write(t, dir+"/x", "", files.WriteOptions{Mode: new(uint32(0o777))}))
	expectTree(t, dir, "a drwxr-xr-x", "a/b drwxr-xr-x", "a/b/c.txt -rw-r--r-- text", "x -rwxrwxrwx")
}

func TestInterruptedWriteChangesNothing(t *testing.T) {
	dir := tempDir(t)
	check(t, os.WriteFile(dir+"/old", []byte("old"), 0o644))
	check(t, os.WriteFile(dir+"/linked", []byte("old"), 0o644))
	check(t, os.Link(dir+"/linked", dir+"/twin"))
	before := describe(t, dir)
	for _, name := range []string{"old", "linked", "new", "a/b/new"} {
		cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(syscall.ECONNRESET))
		if _, err := files.Write(t.Context(), dir+"/"+name, cut, files.WriteOptions{}); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%s gave %v", name, err)
		}
		if err := write(t, dir+"/"+name, "12345", files.WriteOptions{MaxBytes: 4}); !errors.Is(err, contract.ErrPayloadTooLarge) {
			t.Errorf("%s above the limit gave %v", name, err)
		}
	}
	expectTree(t, dir, before...)
}

func TestOverwriteKeepsModeLinksAndAttributes(t *testing.T) {
	dir := tempDir(t)
	check(t, os.WriteFile(dir+"/run", []byte("longer old"), 0o750))
	check(t, os.WriteFile(dir+"/linked", []byte("longer old"), 0o600))
	check(t, os.Link(dir+"/linked", dir+"/twin"))
	attributes := unix.Setxattr(dir+"/run", "user.note", []byte("kept"), 0) == nil
	check(t, write(t, dir+"/run", "new", files.WriteOptions{}))
	check(t, write(t, dir+"/linked", "new", files.WriteOptions{}))
	expectTree(t, dir, "linked -rw------- new", "run -rwxr-x--- new", "twin -rw------- new")
	if !attributes {
		return
	}
	if n, _ := unix.Getxattr(dir+"/run", "user.note", nil); n != len("kept") {
		t.Error("the attribute is lost")
	}
	for _, name := range []string{"/run", "/linked"} {
		for _, metadata := range []map[string]string{{"a": "1", "b": "2"}, {"b": "3"}, nil} {
			check(t, write(t, dir+name, "new", files.WriteOptions{Metadata: metadata}))
			if got := files.Metadata(dir + name); !maps.Equal(got, metadata) {
				t.Errorf("%s has metadata %v, want %v", name, got, metadata)
			}
		}
	}
}

func TestOwnersAndPermissions(t *testing.T) {
	dir := tempDir(t)
	if os.Geteuid() == 0 {
		first, second := &account.Account{UID: 5001, GID: 5002}, &account.Account{UID: 6001, GID: 6002}
		check(t, write(t, dir+"/a/f", "1", files.WriteOptions{Owner: first}))
		check(t, write(t, dir+"/a/f", "2", files.WriteOptions{Owner: second}))
		for _, path := range []string{dir + "/a", dir + "/a/f"} {
			if entry, _ := files.Stat(path); entry.UID != 5001 || entry.GID != 5002 {
				t.Errorf("%s belongs to %d:%d", path, entry.UID, entry.GID)
			}
		}
		return
	}
	check(t, os.WriteFile(dir+"/open", []byte("longer old"), 0o644))
	check(t, os.WriteFile(dir+"/shut", []byte("old"), 0o444))
	if err := write(t, dir+"/shut", "new", files.WriteOptions{}); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a read-only file gave %v", err)
	}
	check(t, os.Chmod(dir, 0o555), write(t, dir+"/open", "new", files.WriteOptions{}), os.Chmod(dir, 0o755))
	expectTree(t, dir, "open -rw-r--r-- new", "shut -r--r--r-- old")
}

// TestWritesOnOtherMounts runs itself again in a mount namespace of its own.
func TestWritesOnOtherMounts(t *testing.T) {
	const inside = "FILES_TEST_HAS_MOUNTS"
	if os.Getenv(inside) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inside+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		out, err := cmd.CombinedOutput()
		if cmd.Process == nil || bytes.Contains(out, []byte("cannot mount")) {
			testbed.Missing(t, "this kernel refuses namespaces: %v %s", err, out)
		}
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	small, dir := tempDir(t), tempDir(t)
	if err := unix.Mount("tmpfs", small, "tmpfs", 0, "size=64k"); err != nil {
		t.Fatalf("cannot mount: %v", err)
	}
	defer func() { check(t, unix.Unmount(dir+"/bound", 0), unix.Unmount(small, 0)) }()
	check(t, os.WriteFile(small+"/f", []byte("old"), 0o644))
	check(t, os.WriteFile(dir+"/bound", nil, 0o644))
	check(t, unix.Mount(small+"/f", dir+"/bound", "", unix.MS_BIND, ""))
	for _, path := range []string{small + "/f", small + "/sub/new", dir + "/bound"} {
		if err := write(t, path, strings.Repeat("x", 1<<20), files.WriteOptions{}); !errors.Is(err, contract.ErrDiskFull) {
			t.Errorf("%s gave %v", path, err)
		}
	}
	expectTree(t, small, "f -rw-r--r-- old")
	check(t, write(t, dir+"/bound", "in place", files.WriteOptions{}))
	expectTree(t, small, "f -rw-r--r-- in place")
	expectTree(t, dir, "bound -rw-r--r-- in place")
}

func TestWriteRefusals(t *testing.T) {
	dir := tempDir(t)
	check(t, os.WriteFile(dir+"/file", nil, 0o644))
	check(t, unix.Mkfifo(dir+"/fifo", 0o600))
	for path, want := range map[string]error{
		dir:                                  contract.ErrIsDirectory,
		dir + "/file/below":                  contract.ErrNotDirectory,
		dir + "/fifo":                        contract.ErrConflict,
		dir + "/" + strings.Repeat("n", 256): contract.ErrInvalidPath,
	} {
		if err := write(t, path, "x", files.WriteOptions{}); !errors.Is(err, want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s gave %v", path, err)
		}
	}
	if err := write(t, dir+"/file", "x", files.WriteOptions{CreateOnly: true}); !errors.Is(err, contract.ErrFileExists) {
		t.Errorf("create-only gave %v", err)
	}
	if _, _, err := files.Open(dir + "/fifo"); !errors.Is(err, contract.ErrInvalidArgument) {
		t.Errorf("opening a FIFO gave %v", err)
	}
}

func TestWriteStreamsIntoAFIFO(t *testing.T) {
	path := tempDir(t) + "/fifo"
	check(t, unix.Mkfifo(path, 0o600))
	reader, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	check(t, err)
	defer reader.Close()
	check(t, write(t, path, "through", files.WriteOptions{}))
	if got, _ := io.ReadAll(reader); string(got) != "through" {
		t.Errorf("got %q", got)
	}
}

func TestConcurrentWritesAreEachWhole(t *testing.T) {
	dir := tempDir(t)
	var writers sync.WaitGroup
	for _, letter := range []string{"a", "b", "c", "d"} {
		writers.Go(func() {
			for range 100 {
				if err := write(t, dir+"/sub/f", strings.Repeat(letter, 5000), files.WriteOptions{}); err != nil {
					t.Error(err)
				}
				if got, _ := os.ReadFile(dir + "/sub/f"); len(got) != 5000 || strings.Count(string(got), string(got[:1])) != 5000 {
					t.Errorf("read a mixture of %d bytes", len(got))
				}
			}
		})
	}
	writers.Wait()
	if left := describe(t, dir); len(left) != 2 {
		t.Errorf("left %.30q", left)
	}
}

func TestWriteClearsWhatAKilledServerLeft(t *testing.T) {
	dir := tempDir(t)
	left := files.UsualSwapName("file")
	check(t, os.WriteFile(dir+"/file", []byte("old"), 0o644))
	check(t, os.WriteFile(dir+"/"+left, []byte("left"), 0o644))

	// While the lock is held, the name may be that of a write in progress.
	lock, err := os.Open(dir)
	check(t, err)
	check(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	check(t, write(t, dir+"/file", "second", files.WriteOptions{}))
	expectTree(t, dir, left+" -rw-r--r-- left", "file -rw-r--r-- second")

	check(t, unix.Flock(int(lock.Fd()), unix.LOCK_UN))
	check(t, lock.Close())
	check(t, write(t, dir+"/file", "third", files.WriteOptions{}))
	expectTree(t, dir, "file -rw-r--r-- third")
}
