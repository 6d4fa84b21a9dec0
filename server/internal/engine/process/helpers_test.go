package process_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

func newEngine(t testing.TB, options process.Options) *process.Engine {
	engine := process.New(options)
	t.Cleanup(engine.Close)
	return engine
}

func shell(script string) process.Spec {
	return process.Spec{Argv: []string{"sh", "-c", script}, Owned: true}
}

func start(t *testing.T, engine *process.Engine, spec process.Spec) *process.Process {
	t.Helper()
	p, err := engine.Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

type result struct {
	stdout, stderr string
	exit           process.Exit
}

func run(t testing.TB, engine *process.Engine, spec process.Spec) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	exit, err := engine.Run(t.Context(), spec, func(stream process.Stream, data []byte) error {
		if stream == process.Stderr {
			stderr.Write(data)
		} else {
			stdout.Write(data)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), exit}
}

// readAll reads to the end, closes the reader, and counts what was dropped.
func readAll(t *testing.T, reader *process.Reader) (data []byte, dropped int64) {
	t.Helper()
	defer reader.Close()
	for {
		chunk, err := reader.Next(t.Context())
		if errors.Is(err, io.EOF) {
			return data, dropped
		}
		if err != nil {
			t.Fatal(err)
		}
		data, dropped = append(data, chunk.Data...), dropped+chunk.Dropped
	}
}

func readUntil(t *testing.T, reader *process.Reader, want string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var text string
	for !strings.Contains(text, want) {
		chunk, err := reader.Next(ctx)
		if err != nil {
			t.Fatalf("waiting for %q after %q: %v", want, text, err)
		}
		text += string(chunk.Data)
	}
	return text
}

func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !bytes.Contains(stat, []byte(") Z ")) && !bytes.Contains(stat, []byte(") X "))
}

func numbers(n int) string {
	var text []byte
	for i := 1; i <= n; i++ {
		text = append(strconv.AppendInt(text, int64(i), 10), '\n')
	}
	return string(text)
}
