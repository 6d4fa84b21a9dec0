package clienttest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/clienttest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// exampleT stands in for the *testing.T that a test has.
type exampleT struct{ testing.TB }

func (exampleT) Helper()        {}
func (exampleT) Cleanup(func()) {}

func Example() {
	t, ctx := exampleT{}, context.Background()
	fake := clienttest.New(t, fstest.MapFS{"go.mod": {Data: []byte("module demo")}})
	fake.OnCommand("go test *", client.Result{Stdout: []byte("FAIL"), ExitCode: 1})
	fake.FailOnce(clienttest.OpWrite, "*.go", client.ErrDiskFull)

	sb := fake.Sandbox()
	defer sb.Kill(ctx)
	result, _ := sb.Shell(ctx, "go test ./...")
	err := sb.Files().Write(ctx, "fix.go", strings.NewReader("package demo"))
	fmt.Println(string(result.Stdout), errors.Is(err, client.ErrDiskFull))
	fmt.Println(fake.Calls())
	// Output:
	// FAIL true
	// [{create base} {command go test ./...} {write /home/user/fix.go}]
}

func TestCommands(t *testing.T) {
	ctx, fake := t.Context(), clienttest.New(t, nil)
	fake.HandleCommand("upper *", func(ctx context.Context, c clienttest.Command) int {
		input := strings.ToUpper(string(must(io.ReadAll(c.Stdin))))
		if err := c.Files.Write(ctx, c.Args[1], strings.NewReader(input)); err != nil {
			t.Error(err)
		}
		fmt.Fprint(c.Stderr, c.Dir, c.Env["A"])
		return 2
	})
	fake.HandleCommand("serve", func(ctx context.Context, _ clienttest.Command) int {
		<-ctx.Done()
		return 0
	})
	sb := fake.Sandbox()
	cmd := sb.Command(ctx, "upper", "out")
	cmd.Stdin, cmd.Dir, cmd.Env = strings.NewReader("abc"), "sub", []string{"A=1"}
	_, err := cmd.Output()
	if exit, ok := errors.AsType[*client.ExitError](err); !ok || exit.Code != 2 || string(exit.Stderr) != "/home/user/sub1" || string(must(sb.Files().Read(ctx, "out"))) != "ABC" {
		t.Errorf("got %v", err)
	}
	if err := sb.Command(ctx, "other").Run(); !errors.Is(err, client.ErrProgramNotFound) || must(sb.Shell(ctx, "other")).ExitCode != 127 {
		t.Errorf("without a script: %v", err)
	}

	cmd = sb.Command(ctx, "serve")
	if err := cmd.Detach(); err != nil {
		t.Fatal(err)
	}
	if err := sb.Signal(ctx, cmd.ID(), os.Kill); err != nil {
		t.Fatal(err)
	}
	if exit, ok := errors.AsType[*client.ExitError](sb.Attach(ctx, cmd.ID(), 0).Run()); !ok || exit.Code != 137 || len(must(sb.Processes(ctx))) != 3 {
		t.Errorf("killed: %v", exit)
	}
}

func TestFiles(t *testing.T) {
	ctx, fake := t.Context(), clienttest.New(t, fstest.MapFS{"a/b.txt": {Data: []byte("seed")}})
	files, local := fake.Sandbox().Files(), t.TempDir()
	events := must(files.Watch(ctx, "a", client.WatchOptions{}))
	if err := files.Download(ctx, "a", local); err != nil {
		t.Fatal(err)
	}
	if err := files.Upload(ctx, local, "copy"); err != nil {
		t.Fatal(err)
	}
	if err := files.Move(ctx, "copy", "x/moved"); err != nil {
		t.Fatal(err)
	}
	if err := files.Mkdir(ctx, "void"); err != nil {
		t.Fatal(err)
	}
	if err := files.Remove(ctx, "a/b.txt"); err != nil {
		t.Fatal(err)
	}
	if err := fstest.TestFS(files.FS(ctx, "."), "x/moved/b.txt", "void"); err != nil {
		t.Fatal(err)
	}
	for event, err := range events {
		if event != (client.FileEvent{Name: "b.txt", Op: client.FileRemove}) {
			t.Errorf("got %v, %v", event, err)
		}
		break
	}
	if _, err := files.Read(ctx, "a/b.txt"); !errors.Is(err, fs.ErrNotExist) || string(must(fake.Sandbox().Files().Read(ctx, "a/b.txt"))) != "seed" {
		t.Errorf("sandboxes share files: %v", err)
	}
}

func TestCodeCallsAndFaults(t *testing.T) {
	ctx, fake := t.Context(), clienttest.New(t, nil)
	want := client.Execution{Stdout: []byte("out"), Results: []client.CodeResult{{Main: true, Text: "2", PNG: []byte{1}}}, Error: &client.CodeError{Name: "E"}, Count: 1}
	fake.OnCode("1+*", want)
	fake.OnCall("echo", func(args json.RawMessage) (any, error) { return args, nil })
	fake.FailOnce(clienttest.OpCreate, "*", client.ErrQuotaExceeded)
	if _, err := fake.Client().Create(ctx, client.Spec{}); !errors.Is(err, client.ErrQuotaExceeded) {
		t.Errorf("got %v", err)
	}
	sb := fake.Sandbox()
	if got := must(sb.RunCode(ctx, client.Code{Source: "1+1"})); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	var reply struct{ A int }
	if err := sb.Call(ctx, "echo", map[string]int{"a": 7}, &reply); err != nil || reply.A != 7 || !errors.Is(sb.Call(ctx, "x", nil, nil), client.ErrCommandNotFound) {
		t.Errorf("got %v, %v", reply, err)
	}
	fake.FailOnce(clienttest.OpStat, "/tmp", client.ErrConnection)
	must(sb.Files().Stat(ctx, "/tmp"))
	if calls := fake.Calls(); !slices.Equal(calls[len(calls)-2:], slices.Repeat([]clienttest.Call{{Op: clienttest.OpStat, Subject: "/tmp"}}, 2)) {
		t.Errorf("the client did not try again: %v", calls)
	}
	if err := fake.Client().Kill(ctx, sb.ID()); err != nil || !errors.Is(sb.Command(ctx, "x").Run(), client.ErrSandboxNotFound) {
		t.Errorf("after a kill: %v", err)
	}
}
