package compat_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/compat"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	ctx := context.Background()
	sandbox, err := compat.Create(ctx, compat.SandboxOpts{Envs: map[string]string{"WHO": "Go"}})
	if err != nil {
		log.Fatal(err)
	}
	defer sandbox.Native.Kill(ctx)
	result, err := sandbox.Commands.Run(ctx, "echo hello $WHO; exit 3", compat.CommandOpts{})
	fmt.Print(result.Stdout, err)
	// Output: hello Go
	// exit status 3
}

func TestBehavesLikeE2B(t *testing.T) {
	ctx := t.Context()
	sb := must(compat.Create(ctx, compat.SandboxOpts{}))
	defer sb.Native.Kill(ctx)

	// The command waits in the middle of a character until the first chunk has been seen.
	chunks := make(chan string, 10)
	handle := must(sb.Commands.Start(ctx, `printf 'a\342'; cat; printf '\234\223'; false`, compat.CommandOpts{Stdin: true, OnStdout: func(s string) { chunks <- s }}))
	first := <-chunks
	if err := handle.CloseStdin(); err != nil {
		t.Fatal(err)
	}
	_, err := handle.Wait()
	if exit, ok := errors.AsType[*compat.CommandExitError](err); !ok || exit.Stdout != "a✓" || exit.ExitCode != 1 || first != "a" || !utf8.ValidString(<-chunks) {
		t.Errorf("got %q, %v", first, err)
	}
	if _, err := sb.Commands.Run(ctx, "sleep 300", compat.CommandOpts{Timeout: time.Millisecond}); !errors.Is(err, client.ErrTimeout) {
		t.Errorf("got %v", err)
	}

	if !must(sb.Files.MakeDir(ctx, "d")) || must(sb.Files.MakeDir(ctx, "d")) || must(sb.Files.Exists(ctx, "d/b")) {
		t.Error("MakeDir or Exists is wrong")
	}
	if err := sb.Files.Write(ctx, "a", "text"); err != nil {
		t.Fatal(err)
	}
	if err := sb.Files.Rename(ctx, "a", "d/b"); err != nil {
		t.Fatal(err)
	}
	if err := sb.Pause(ctx); err != nil || must(sb.IsRunning(ctx)) {
		t.Fatalf("paused: %v", err)
	}
	again := must(compat.Connect(ctx, sb.SandboxID))
	if list := must(again.Files.List(ctx, "d")); list[0] != (compat.EntryInfo{Name: "b", Path: "d/b", Type: "file", Size: 4}) || must(again.Files.Read(ctx, "d/b")) != "text" {
		t.Errorf("listed %v", list)
	}
	if err := again.Kill(ctx); err != nil || must(sb.IsRunning(ctx)) {
		t.Errorf("killed: %v", err)
	}
}

func TestBackgroundCommands(t *testing.T) {
	ctx := t.Context()
	sb := must(compat.Create(ctx, compat.SandboxOpts{}))
	defer sb.Native.Kill(ctx)

	heard := make(chan string, 1)
	echo := must(sb.Commands.Start(ctx, "cat", compat.CommandOpts{Stdin: true, OnStdout: func(s string) { heard <- s }}))
	if err := echo.SendStdin("a"); err != nil || <-heard != "a" {
		t.Fatalf("no echo: %v", err)
	}
	if err := echo.Kill(); err != nil {
		t.Fatal(err)
	}
	if result, err := echo.Wait(); result.ExitCode != 137 || err == nil {
		t.Errorf("killed: %+v, %v", result, err)
	}

	left := must(sb.Commands.Start(ctx, "until [ -e go ]; do sleep 0.01; done; echo on", compat.CommandOpts{}))
	if err := left.SendStdin("a"); err == nil {
		t.Error("a command without input took some")
	}
	if err := left.Disconnect(); err != nil {
		t.Fatal(err)
	}
	if err := sb.Files.Write(ctx, "go", "12"); err != nil {
		t.Fatal(err)
	}
	if output, err := sb.Native.Attach(ctx, left.ID(), 0).Output(); string(output) != "on\n" || err != nil {
		t.Errorf("after Disconnect: %q, %v", output, err)
	}
	if info := must(sb.Files.GetInfo(ctx, "go")); info.Size != 2 || sb.Files.Remove(ctx, "go") != nil || must(sb.Files.Exists(ctx, "go")) {
		t.Errorf("GetInfo or Remove is wrong: %+v", info)
	}
}

func TestCodeLifetimeAndHost(t *testing.T) {
	ctx := t.Context()
	sb := must(compat.Create(ctx, compat.SandboxOpts{}))
	defer sb.Native.Kill(ctx)

	var streamed string
	run := must(sb.RunCode(ctx, "echo $A", compat.RunCodeOpts{Language: "bash", Envs: map[string]string{"A": "1"}, OnStdout: func(s string) { streamed += s }}))
	if string(run.Stdout) != "1\n" || streamed != "1\n" {
		t.Errorf("got %q, streamed %q", run.Stdout, streamed)
	}
	if err := sb.SetTimeout(ctx, 2*time.Hour); err != nil || time.Until(must(sb.GetInfo(ctx)).Deadline) < time.Hour {
		t.Errorf("the deadline did not move: %v", err)
	}
	const serverPort = 9000
	reply := must(http.Get("http://" + must(sb.GetHost(ctx, serverPort)) + "/health"))
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Errorf("got %s", reply.Status)
	}
}
