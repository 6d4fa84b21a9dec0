package remote_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/remote"
)

func TestMain(m *testing.M) {
	remote.Main()
	testbed.Main(m)
}

var workdir = remote.Register("workdir", func(context.Context, struct{}) (string, error) { return os.Getwd() })

func Example() {
	// workdir is registered at package level, and main begins with remote.Main().
	fmt.Println(workdir.Call(context.Background(), nil, struct{}{}))
	// Output: /home/user <nil>
}

var behave = remote.Register("behave", func(_ context.Context, how string) ([]int64, error) {
	fmt.Print(`{"result": [0]}`)
	switch how {
	case "fail":
		return nil, errors.New("no good")
	case "panic":
		panic("boom")
	case "exit":
		os.Exit(3)
	}
	return []int64{1<<62 + 1}, nil
})

func TestCall(t *testing.T) {
	ctx := t.Context()
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		t.Fatal(err)
	}
	defer sb.Kill(ctx)
	shipped := func() string {
		result, _ := sb.Shell(ctx, "ls -Ai /tmp")
		return string(result.Stdout)
	}
	var printed bytes.Buffer
	if got, err := behave.Call(ctx, sb, "", remote.WithOutput(&printed, nil)); err != nil || got[0] != 1<<62+1 || printed.String() != `{"result": [0]}` {
		t.Fatalf("got %v, %v, and printed %q", got, err, &printed)
	}
	first := shipped()
	for how, want := range map[string]string{"fail": "behave: no good", "panic": "panic: boom", "exit": "without a result: exit status 3"} {
		_, err := behave.Call(ctx, sb, how, remote.WithOutput(nil, nil))
		own, isOwn := errors.AsType[*remote.Error](err)
		if err == nil || !strings.Contains(err.Error(), want) || isOwn == (how == "exit") || how == "panic" && !strings.Contains(own.Stack, "remote_test.go") {
			t.Errorf("%s: %v", how, err)
		}
	}
	if now := shipped(); now != first || strings.Count(now, "\n") != 1 {
		t.Errorf("/tmp went from %q to %q", first, now)
	}

	foreign := filepath.Join(t.TempDir(), "program.exe")
	if err := os.WriteFile(foreign, []byte("MZ\x90\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := behave.Call(ctx, sb, "", remote.WithBinary(foreign)); err == nil || !strings.Contains(err.Error(), "GOOS=linux") {
		t.Errorf("a binary for another system: %v", err)
	}
}
