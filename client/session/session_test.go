package session_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/session"
	"github.com/agent-sandbox-go/abx/contract"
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
	store, err := session.Open(session.Options{})
	if err != nil {
		log.Fatal(err)
	}
	sb, err := store.Connect(ctx, "review")
	if errors.Is(err, session.ErrNotFound) || errors.Is(err, client.ErrSandboxNotFound) {
		sb, err = store.Start(ctx, "review", client.Spec{})
	}
	if err != nil {
		log.Fatal(err)
	}
	result, _ := sb.Shell(ctx, "echo hello")
	fmt.Print(string(result.Stdout), store.Stop(ctx, "review"))
	// Output: hello
	// <nil>
}

func TestNamesStayApartAndOutliveTheirStore(t *testing.T) {
	ctx, dir := t.Context(), filepath.Join(t.TempDir(), "sessions")
	open := func() *session.Store { return must(session.Open(session.Options{Dir: dir})) }
	ids := map[string]string{}
	for _, name := range []string{"a.b", "a_b", "A_b", "../x"} {
		sb := must(open().Start(ctx, name, client.Spec{}))
		defer sb.Kill(ctx)
		ids[name] = sb.ID()
	}
	for name, id := range ids {
		if sb := must(open().Connect(ctx, name)); sb.ID() != id || must(open().Get(name)).LastConnected.IsZero() {
			t.Errorf("%s leads to %v", name, sb)
		}
	}
	for _, path := range append(must(filepath.Glob(dir+"/*")), dir) {
		if mode := must(os.Stat(path)).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
	if err := open().Stop(ctx, "a.b"); err != nil {
		t.Fatal(err)
	}
	if err := open().Forget(ctx, "a_b"); err != nil {
		t.Fatal(err)
	}
	if err := client.Kill(ctx, ids["a_b"]); err != nil {
		t.Fatal(err)
	}
	if err := client.Kill(ctx, ids["A_b"]); err != nil {
		t.Fatal(err)
	}
	if _, err := client.Connect(ctx, ids["a.b"]); !errors.Is(err, client.ErrSandboxNotFound) || len(must(open().List())) != 2 {
		t.Errorf("after Stop: %v, %v", err, must(open().List()))
	}
	defer must(open().Start(ctx, "A_b", client.Spec{})).Kill(ctx) // its sandbox has ended
	if err := open().Stop(ctx, "a.b"); !errors.Is(err, session.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestOneStartWinsAName(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	label := map[string]string{"test": t.Name()}
	var (
		starts sync.WaitGroup
		won    atomic.Int32
	)
	for range 6 {
		starts.Go(func() {
			if sb, err := must(session.Open(session.Options{Dir: dir})).Start(ctx, "n", client.Spec{Metadata: label}); err == nil {
				won.Add(1)
				t.Cleanup(func() { sb.Kill(ctx) })
			} else if !errors.Is(err, session.ErrExists) {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	live := 0
	for _, err := range client.List(ctx, client.Filter{Metadata: label}) {
		live += must(1, err)
	}
	if won.Load() != 1 || live != 1 {
		t.Errorf("%d won, and %d sandboxes live", won.Load(), live)
	}
}

func TestFilesOfThePythonSDK(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	sb := must(client.Create(ctx, client.Spec{}))
	defer sb.Kill(ctx)
	for name, content := range map[string]string{
		"my_job.json": "\ufeff" + `{"sessionId": "1", "name": "my.job", "provider": "local", "sandboxId": "` + strings.TrimPrefix(sb.ID(), "local:") +
			`", "template": "base", "status": "running", "createdAt": "2026-01-02T03:04:05.678", "lastConnected": null, "metadata": {"k": "v"}, "config": {"kept": 1}}`,
		"cloud.json":  `{"name": "cloud", "sandboxId": "abc", "createdAt": 1767323045.5}`,
		"broken.json": `{"name"`,
		"later.json":  `{"version": 2, "name": "later", "sandboxId": {}}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	store := must(session.Open(session.Options{Dir: dir}))
	sessions, err := store.List()
	if len(sessions) != 2 || sessions[0].SandboxID != "alicloud-express:abc" || sessions[0].CreatedAt.Year() != 2026 || sessions[1].Metadata["k"] != "v" {
		t.Errorf("listed %+v", sessions)
	}
	if !errors.Is(err, contract.ErrSession) || !strings.Contains(err.Error(), "broken.json") || !strings.Contains(err.Error(), "a later abx") {
		t.Errorf("got %v", err)
	}
	must(store.Connect(ctx, "my.job")).Close()
	if rewritten := string(must(os.ReadFile(dir + "/my_job.json"))); !strings.Contains(rewritten, `"kept": 1`) || !strings.Contains(rewritten, `"version": 1`) {
		t.Errorf("rewritten as %s", rewritten)
	}
}
