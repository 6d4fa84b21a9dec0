package wholefile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// meanwhile is a reader that has nothing, but does something when it is read.
type meanwhile func()

func (m meanwhile) Read([]byte) (int, error) {
	m()
	return 0, io.EOF
}

func TestWritesLeaveOnlyTheTarget(t *testing.T) {
	for name, write := range map[string]func(*os.Root, string, io.Reader, fs.FileMode) error{"usual": WriteIn, "named": writeNamed} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			dir, err := os.OpenRoot(path)
			testbed.Check(t, err)
			defer dir.Close()
			expect := func(want string) {
				t.Helper()
				entries, _ := os.ReadDir(path)
				if got, _ := dir.ReadFile("target"); string(got) != want || len(entries) != 1 {
					t.Errorf("the target holds %q, want %q, among %v", got, want, entries)
				}
			}
			testbed.Check(t, write(dir, "target", strings.NewReader("first"), 0o644))
			expect("first")

			broken := errors.New("broken")
			testbed.ExpectError(t, write(dir, "target", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken)), 0o644), broken)
			expect("first")

			testbed.Check(t, os.WriteFile(filepath.Join(path, usualDraft("target")), []byte("left by a killed program"), 0o600))
			testbed.Check(t, write(dir, "target", strings.NewReader("second"), 0o644))
			expect("second")

			overtake := meanwhile(func() { testbed.Check(t, write(dir, "target", strings.NewReader("quick"), 0o644)) })
			testbed.Check(t, write(dir, "target", io.MultiReader(strings.NewReader("sl"), overtake, strings.NewReader("ow")), 0o644))
			expect("slow")
		})
	}
}
