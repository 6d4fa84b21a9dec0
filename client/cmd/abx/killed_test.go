package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// startABX runs abx as a process of its own, which the test may kill.
func startABX(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	testbed.Check(t, cmd.Start())
	return cmd
}

func sigkill(t *testing.T, cmd *exec.Cmd) {
	testbed.Check(t, cmd.Process.Signal(syscall.SIGKILL))
	_ = cmd.Wait()
}

func TestTimeoutHoldsAfterExecIsKilled(t *testing.T) {
	t.Parallel()
	id := newSandbox(t)
	listed := func() bool { return strings.Contains(abx(t, "process", "list", id), "sleep 600") }
	program := startABX(t, "exec", "-t", "2", id, "--", "sleep", "600")
	testbed.Eventually(t, "the command starts", func() bool { return strings.Contains(abx(t, "process", "list", "--all", id), "sleep 600") })
	sigkill(t, program)
	testbed.Eventually(t, "the command is killed", func() bool { return !listed() })
}

func TestKilledDownloadLeavesNothing(t *testing.T) {
	t.Parallel()
	id := newSandbox(t)
	abx(t, "exec", id, "mkdir tree && truncate -s 100G tree/huge")
	for _, remote := range []string{"tree/huge", "tree"} {
		dir := t.TempDir()
		program := startABX(t, "download", id, remote, dir)
		testbed.Eventually(t, "the download writes", func() bool {
			open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", program.Process.Pid))
			for _, descriptor := range open {
				if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, dir+"/") {
					return true
				}
			}
			return false
		})
		sigkill(t, program)
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("downloading %s left %v", remote, left)
		}
	}
}

func TestJSONOutputComesInPieces(t *testing.T) {
	t.Parallel()
	out := &pieceWriter{t: t}
	args := []string{"exec", "--json", newSandbox(t), "head -c 33554432 /dev/zero"}
	if status := run(t.Context(), args, strings.NewReader(""), out, io.Discard); status != 0 || out.total < len(`\u0000`)*(32<<20) {
		t.Errorf("status %d, with %d bytes", status, out.total)
	}
}

// pieceWriter fails a test that is given output which was built whole in memory.
type pieceWriter struct {
	t     *testing.T
	total int
}

func (w *pieceWriter) Write(p []byte) (int, error) {
	w.total += len(p)
	if len(p) > 1<<20 {
		w.t.Errorf("one write had %d bytes", len(p))
	}
	return len(p), nil
}

// Encoding in pieces must give what encoding the whole does, wherever a piece ends.
func FuzzJSONOutput(f *testing.F) {
	for _, text := range []string{"", "✓😀", "\xe2\x9c", "\xff<\x00\"\u2028", "\xf0\x9f\xf0\x9f\x98\x80"} {
		for padding := range uint8(5) {
			f.Add(text, padding)
		}
	}
	f.Fuzz(func(t *testing.T, text string, padding uint8) {
		text = strings.Repeat("a", encodingPiece-int(padding)) + text
		result := heldResult{exitCode: 3, stillWriting: true}
		_, _ = io.WriteString(&result.stderr, text)
		var out strings.Builder
		testbed.Check(t, result.write(&out))
		whole, _ := json.Marshal(text)
		want, got := decode[string](t, string(whole)), decode[execResult](t, out.String())
		if got.Stderr != want || (want != text) != (string(got.StderrBase64) == text) || got.ExitCode != 3 || !got.StillWriting {
			t.Errorf("%q came as %s", text[encodingPiece-int(padding):], strings.ReplaceAll(out.String(), "a", ""))
		}
	})
}
