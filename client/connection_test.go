package client_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

// behindProxy returns a sandbox that is reached through a proxy, and the same one reached directly.
func behindProxy(t *testing.T, reconnectTimeout string) (proxied, direct *client.Sandbox, proxy *testbed.Proxy) {
	proxy = testbed.NewProxy(t, localProvider())
	settings := func(key string) string { return map[string]string{"reconnect_timeout": reconnectTimeout}[key] }
	proxied = createWith(t, must(client.New(client.Options{Provider: proxy, Settings: settings})), client.Spec{})
	direct = must(client.Connect(t.Context(), proxied.ID()))
	t.Cleanup(func() { direct.Close() })
	return proxied, direct, proxy
}

// cutAtRandom cuts about one chunk in n, in either direction, and counts the cuts.
func cutAtRandom(proxy *testbed.Proxy, n int) (cuts func() int) {
	random, count := rand.New(rand.NewPCG(1, 2)), 0
	proxy.Judge(func(bool, []byte) testbed.Verdict {
		if random.IntN(n) != 0 {
			return testbed.Pass
		}
		count++
		return []testbed.Verdict{testbed.Cut, testbed.CutInside}[count%2]
	})
	return func() int {
		proxy.Judge(nil)
		return count
	}
}

func TestSilentConnectionIsAnError(t *testing.T) {
	t.Parallel()
	sb, _, proxy := behindProxy(t, "1")
	cmd := sb.Command(t.Context(), "sleep", "600")
	check(t, cmd.Start())
	proxy.Judge(func(bool, []byte) testbed.Verdict { return testbed.Swallow })
	expectError(t, cmd.Wait(), client.ErrConnection, "silent")
	expectError(t, sb.Files().Move(t.Context(), "a", "b"), client.ErrConnection, "silent")
}

func TestSilentCommandIsNoError(t *testing.T) {
	t.Parallel()
	// The command is silent for longer than a lost connection would be waited for.
	sb, _, _ := behindProxy(t, "1")
	check(t, sb.Command(t.Context(), "sleep", "6").Run())
}

func TestAttachFromAnotherProcess(t *testing.T) {
	if sandbox, command, isChild := strings.Cut(os.Getenv("ATTACH_TO"), " "); isChild {
		sb := must(client.Connect(t.Context(), sandbox))
		sh(t, sb, "touch go")
		if out, err := sb.Attach(t.Context(), command, 0).Output(); string(out) != "ok\n" || err != nil {
			t.Errorf("got %q, %v", out, err)
		}
		return
	}
	t.Parallel()
	sb := create(t, client.Spec{})
	cmd := sb.Command(t.Context(), "sh", "-c", "until [ -e go ]; do sleep 0.01; done; echo ok")
	check(t, cmd.Start())
	check(t, sb.Close())
	expectError(t, cmd.Wait(), client.ErrCanceled)

	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "ATTACH_TO="+sb.ID()+" "+cmd.ID())
	if out, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestCutsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	sb, direct, proxy := behindProxy(t, "")
	cuts := cutAtRandom(proxy, 8)
	cmd := sb.Command(t.Context(), "bash", "-c", `echo run >> runs; while read n; do echo $n; done; exit 7`)
	in, out := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(t, cmd.Start())
	for line := range strings.Lines(numbers(1000)) {
		must(io.WriteString(in, line))
		if got := must(out.ReadString('\n')); got != line {
			t.Fatalf("got %q, want %q", got, line)
		}
	}
	check(t, in.Close())
	if rest := must(io.ReadAll(out)); len(rest) != 0 || exitCode(cmd.Wait()) != 7 {
		t.Errorf("ended with %q, %v", rest, cmd.Wait())
	}
	if n := cuts(); n < 100 || sh(t, direct, "cat runs") != "run" {
		t.Errorf("%d cuts; runs: %q", n, sh(t, direct, "cat runs"))
	}
}

func TestCutsInBulk(t *testing.T) {
	t.Parallel()
	sb, _, proxy := behindProxy(t, "")
	data := noise(24 << 20)
	check(t, sb.Files().Write(t.Context(), "data", bytes.NewReader(data)))
	cuts := cutAtRandom(proxy, 60)
	cmd := sb.Command(t.Context(), "cat")
	cmd.Stdin = bytes.NewReader(data)
	if got := must(cmd.Output()); sha256.Sum256(got) != sha256.Sum256(data) {
		t.Errorf("the command gave %d bytes", len(got))
	}
	if got := must(sb.Files().Read(t.Context(), "data")); sha256.Sum256(got) != sha256.Sum256(data) {
		t.Errorf("the file gave %d bytes", len(got))
	}
	if n := cuts(); n < 10 {
		t.Errorf("only %d cuts", n)
	}
}

func TestRetriedStartRunsOnce(t *testing.T) {
	t.Parallel()
	sb, direct, proxy := behindProxy(t, "")
	lost := 0
	proxy.Judge(func(toServer bool, _ []byte) testbed.Verdict {
		if toServer || lost == 3 {
			return testbed.Pass
		}
		lost++
		return testbed.Cut
	})
	if got := sh(t, sb, "echo run | tee -a runs"); got != "run" || sh(t, direct, "cat runs") != "run" {
		t.Errorf("got %q", got)
	}
}

func TestCommandInAKilledSandbox(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	cmd := sb.Command(t.Context(), "sleep", "600")
	check(t, cmd.Start())
	check(t, client.Kill(t.Context(), sb.ID()))
	expectError(t, cmd.Wait(), client.ErrSandboxNotFound)
	_, err := sb.Files().Stat(t.Context(), ".")
	expectError(t, err, client.ErrSandboxNotFound)
}
