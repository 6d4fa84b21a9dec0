package handshake_test

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/server/internal/handshake"
)

func pair(t testing.TB) (supervisor, builder *os.File) {
	t.Helper()
	supervisor, builder, err := handshake.Pair()
	if err != nil {
		t.Fatal(err)
	}
	return supervisor, builder
}

// A builder that left a byte of the plan unread would reset the link, and lose its own answer.
func TestFailureArrivesWhateverThePlansLength(t *testing.T) {
	for length := range 1200 {
		supervisor, builder := pair(t)
		go func() {
			defer builder.Close()
			if _, _, err := handshake.ReceivePlan[string](builder); err == nil {
				_ = handshake.SendReport(builder, handshake.Report{Failure: &handshake.Failure{Text: "the cause"}})
			}
		}()
		plan := strings.Repeat("x", length)
		if err := handshake.SendPlan(supervisor, &plan); err != nil {
			t.Fatal(err)
		}
		report, err := handshake.ReceiveReport(supervisor)
		supervisor.Close()
		if err != nil || report.Failure == nil || report.Failure.Error() != "the cause" {
			t.Fatalf("with %d more bytes: %+v, %v", length, report, err)
		}
	}
}

func TestFilesKeepTheirNames(t *testing.T) {
	supervisor, builder := pair(t)
	defer supervisor.Close()
	files := map[handshake.File]int{}
	for _, name := range []handshake.File{handshake.ProcFile, handshake.ProxyFile} {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(fd)
		if _, err := unix.Write(fd, []byte(name)); err != nil {
			t.Fatal(err)
		}
		files[name] = fd
	}
	if err := handshake.SendReport(builder, handshake.Report{Files: files}); err != nil {
		t.Fatal(err)
	}
	builder.Close()

	report, err := handshake.ReceiveReport(supervisor)
	if err != nil || len(report.Files) != len(files) {
		t.Fatalf("%+v, %v", report, err)
	}
	for name, fd := range report.Files {
		content := make([]byte, 16)
		n, _ := unix.Pread(fd, content, 0)
		unix.Close(fd)
		if string(content[:n]) != string(name) {
			t.Errorf("the file %q is the one that was sent as %q", name, content[:n])
		}
	}
	if _, err := handshake.ReceiveReport(supervisor); !errors.Is(err, io.EOF) {
		t.Errorf("after the last report: %v", err)
	}
}
