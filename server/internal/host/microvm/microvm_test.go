package microvm

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/stage"
	"github.com/agent-sandbox-go/abx/server/internal/stage/stagecmd"
)

const escapeStage = "__test-escape"

// In place of QEMU, the test binary tries what a guest that had taken QEMU over would.
func init() {
	stage.Enter(escapeStage, func(args []string) error {
		file := args[0]
		_, socketErr := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		_, readErr := os.ReadFile(file)
		_, writeErr := unix.Write(0, []byte("x"))
		_, reopenErr := os.OpenFile(stage.FDPath(0), os.O_WRONLY, 0)
		for what, err := range map[string]error{
			"open a socket": socketErr, "read a file": readErr, "write the shared memory": writeErr, "open the shared memory again": reopenErr,
			"change a file's mode": os.Chmod(file, 0), "cut a file": os.Truncate(file, 0), "remove a file": os.Remove(file),
			"make a link": os.Symlink(file, "link"), "signal its supervisor": unix.Kill(os.Getppid(), 0),
			"outlive its supervisor": unix.Prctl(unix.PR_SET_PDEATHSIG, 0, 0, 0, 0),
		} {
			if err == nil {
				fmt.Println("it could", what)
			}
		}
		fmt.Println("root:", os.Geteuid() == 0)
		return os.WriteFile("own", nil, 0o600)
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestConfinementHolds(t *testing.T) {
	if os.Getenv("ABX_TEST_RACE") != "" {
		t.Skip("the race detector cannot start without /proc")
	}
	dir, err := os.MkdirTemp("", "abx-confine")
	check(t, err)
	defer os.RemoveAll(dir)
	self, err := os.ReadFile(stage.Self)
	check(t, err)
	program, file, scratch := filepath.Join(dir, "program"), filepath.Join(dir, "file"), filepath.Join(dir, "scratch")
	check(t, errors.Join(os.WriteFile(program, self, 0o755), os.WriteFile(file, []byte("private"), 0o600), os.Mkdir(scratch, 0o700)))
	confined := confinement{uid: os.Geteuid(), gid: os.Getegid(), parent: os.Getpid(), maxFileBytes: 1 << 20}
	if confined.uid == 0 {
		confined.uid, confined.gid = 65530, 65530
	}
	// All of these are its user's, so no file's mode is what stops it.
	for _, path := range []string{dir, file, scratch} {
		check(t, os.Chown(path, confined.uid, confined.gid))
	}
	memory, err := os.Open(file)
	check(t, err)
	defer memory.Close()
	cmd := stagecmd.New(confineStage, confined.String(), program, escapeStage, file)
	cmd.Dir, cmd.Stdin = scratch, memory
	output, err := cmd.CombinedOutput()
	if _, failed := errors.AsType[*exec.ExitError](err); failed && bytes.Contains(output, []byte("Landlock")) && os.Getenv("CI") != "true" {
		t.Skipf("%s", output)
	}
	if err != nil || string(output) != "root: false\n" {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestObstacles(t *testing.T) {
	saved := shape{Processor: "A", Flags: []string{"sse", "avx"}, CPUs: 1, Policy: "p", Settings: map[string]string{"ABX_SERVER_A": "1"}}
	for want, change := range map[string]func(*shape){
		"":                                       func(s *shape) { s.Flags, s.Policy, s.Settings = []string{"avx", "sse", "new"}, "", nil },
		"lacks the flags avx":                    func(s *shape) { s.Flags = []string{"sse"} },
		`processor "A", and this is "B"`:         func(s *shape) { s.Processor = "B" },
		"saved under KVM, and this is emulation": func(s *shape) { s.Emulated = true },
		"another number of CPUs":                 func(s *shape) { s.CPUs = 2 },
		"another policy":                         func(s *shape) { s.Policy = "stricter" },
		"another ABX_SERVER_B":                   func(s *shape) { s.Settings = map[string]string{"ABX_SERVER_B": "1"} },
		"speaks to its guests in another way":    func(s *shape) { s.LinkVersion++ },
	} {
		wanted := saved
		change(&wanted)
		if got := saved.obstacle(wanted); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSavedMemoryHasHolesForZeros(t *testing.T) {
	from, err := os.Create(filepath.Join(t.TempDir(), "from"))
	check(t, err)
	defer from.Close()
	want := make([]byte, 1<<20)
	copy(want[8*pageBytes:], bytes.Repeat([]byte{1}, 3*pageBytes))
	check(t, errors.Join(from.Truncate(1<<20), writePages(from, want, 0)))
	to, err := copySparse(t.Context(), from.Name()+"-copy", from)
	check(t, err)
	defer to.Close()
	clear(want[9*pageBytes : 10*pageBytes])
	want[10*pageBytes] = 2
	check(t, writePages(to, want[9*pageBytes:11*pageBytes], 9*pageBytes))
	got, err := os.ReadFile(to.Name())
	check(t, err)
	if !bytes.Equal(got, want) || allocated(to.Name()) > 1<<19 {
		t.Errorf("the copy differs, or takes %d bytes", allocated(to.Name()))
	}
}

func FuzzConsole(f *testing.F) {
	f.Add("[ 1.0] Kernel panic - not syncing: \x1b[2Jout of memory\r\n")
	f.Add("abx-init: its server ended\n")
	f.Fuzz(func(t *testing.T, console string) {
		tail := readTail(strings.NewReader(strings.Repeat(console, 1000)))
		words := lastWords(tail)
		if len(tail) > 2*keptConsoleBytes || !strings.HasSuffix(tail, console[max(0, len(console)-keptConsoleBytes):]) ||
			strings.ContainsFunc(words, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("kept %d bytes, and found %q", len(tail), words)
		}
	})
}
