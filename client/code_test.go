package client_test

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/contract"
)

// withPython returns a sandbox whose Python has these modules, and finds IPython only if that is one.
func withPython(t testing.TB, modules ...string) *client.Sandbox {
	t.Helper()
	sb := create(t, client.Spec{Env: map[string]string{"PYTHONPATH": "/tmp/shadow"}})
	const finds = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
	if err := sb.Command(t.Context(), "python3", append([]string{"-c", finds}, modules...)...).Run(); err != nil {
		testbed.Missing(t, "this test needs the system's python3 with %v: %v", modules, err)
	}
	if !slices.Contains(modules, "IPython") {
		check(t, sb.Files().Write(t.Context(), "/tmp/shadow/IPython.py", strings.NewReader("raise ImportError")))
	}
	return sb
}

// cell runs code that must not fail.
func cell(t testing.TB, sb *client.Sandbox, code client.Code) client.Execution {
	t.Helper()
	run, err := sb.RunCode(t.Context(), code)
	if err != nil || run.Error != nil {
		t.Fatalf("%s: %v, %v\n%s", code.Source, err, run.Error, run.Stderr)
	}
	return run
}

// onOutput is a writer that calls itself.
type onOutput func()

func (f onOutput) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestBashContextSurvivesASyntaxError(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{})
	cell(t, sb, client.Code{Language: "bash", Source: "cat >file <<END\ntwo\nlines\nEND"})
	if got := sh(t, sb, "cat file"); got != "two\nlines" {
		t.Errorf("the file has %q", got)
	}
	if run := must(sb.RunCode(t.Context(), client.Code{Language: "bash", Source: "echo 'open"})); run.Error == nil || run.Error.Name != "SyntaxError" {
		t.Errorf("an unclosed quote gave %v", run.Error)
	}
	if run := cell(t, sb, client.Code{Language: "bash", Source: `echo ok; printf '\377\376\000' >&2`}); string(run.Stdout) != "ok\n" || string(run.Stderr) != "\xff\xfe\x00" {
		t.Errorf("got %q and %q", run.Stdout, run.Stderr)
	}
}

func TestCodeContextsHaveTheirOwnState(t *testing.T) {
	t.Parallel()
	sb, ctx := create(t, client.Spec{}), t.Context()
	first := must(sb.CreateCodeContext(ctx, client.CodeContextOptions{Language: "bash"}))
	second := must(sb.CreateCodeContext(ctx, client.CodeContextOptions{Language: "bash", Dir: "/usr"}))
	expect := func(c client.CodeContext, want string, env ...string) {
		t.Helper()
		if run := cell(t, sb, client.Code{Context: c.ID, Source: "echo $PWD $A", Env: env}); string(run.Stdout) != want+"\n" {
			t.Errorf("got %q, want %q", run.Stdout, want)
		}
	}
	cell(t, sb, client.Code{Context: first.ID, Source: "cd /tmp; export A=1"})
	expect(first, "/tmp 2", "A=2")
	expect(first, "/tmp 1")
	expect(second, "/usr")
	check(t, sb.RestartCodeContext(ctx, first.ID))
	expect(first, first.Dir)

	cell(t, sb, client.Code{Context: second.ID, Source: "setsid sleep 600 &"})
	testbed.Eventually(t, "the daemon runs", func() bool { return running(t, sb, "sleep 600") == 1 })
	check(t, sb.RemoveCodeContext(ctx, second.ID))
	if contexts := must(sb.CodeContexts(ctx)); !slices.Contains(contexts, first) || slices.Contains(contexts, second) || running(t, sb, "sleep 600") != 0 {
		t.Errorf("after the removal there are %v", contexts)
	}
	_, err := sb.RunCode(ctx, client.Code{Context: second.ID})
	expectError(t, err, client.ErrProcessNotFound, second.ID)
	_, err = sb.RunCode(ctx, client.Code{Language: "cobol"})
	expectError(t, err, client.ErrCodeExecution, "cobol")
}

func TestQuickCellsRightAfterCreate(t *testing.T) {
	t.Parallel()
	withPython(t)
	sb := create(t, client.Spec{})
	for i := 1; i <= 500; i++ {
		if run := cell(t, sb, client.Code{Source: fmt.Sprint(i, "* 2")}); run.Text() != fmt.Sprint(2*i) || run.Count != i {
			t.Fatalf("cell %d gave %+v", i, run)
		}
	}
}

func TestCancelKeepsTheStateAndACrashLosesIt(t *testing.T) {
	t.Parallel()
	sb := withPython(t)
	cell(t, sb, client.Code{Source: "x = 1"})
	ctx, cancel := context.WithCancel(t.Context())
	run, err := sb.RunCode(ctx, client.Code{Source: "print('so far')\nwhile True: pass", Stdout: onOutput(cancel)})
	if expectError(t, err, client.ErrCanceled); string(run.Stdout) != "so far\n" {
		t.Errorf("the output so far is %q", run.Stdout)
	}
	if run := cell(t, sb, client.Code{Source: "x"}); run.Text() != "1" || run.Restarted {
		t.Errorf("after the cancel: %+v", run)
	}
	if run := must(sb.RunCode(t.Context(), client.Code{Source: "import os; os.abort()"})); run.Error == nil || !strings.Contains(run.Error.Value, "aborted") {
		t.Errorf("the crash gave %v", run.Error)
	}
	if run := must(sb.RunCode(t.Context(), client.Code{Source: "x"})); !run.Restarted || run.Error == nil || run.Error.Name != "NameError" {
		t.Errorf("after the crash: %+v", run)
	}
}

func TestFiguresAndFrames(t *testing.T) {
	t.Parallel()
	for name, modules := range map[string][]string{"plain": {"matplotlib", "pandas"}, "IPython": {"matplotlib", "pandas", "IPython"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var streamed int
			run := cell(t, withPython(t, modules...), client.Code{
				Source:   "import pandas, sys\nprint('IPython' in sys.modules)\nframe = pandas.DataFrame({'n': [1, 4]})\nframe.plot()\nframe",
				OnResult: func(client.CodeResult) { streamed++ },
			})
			if len(run.Results) != 2 || streamed != 2 || (string(run.Stdout) == "True\n") != (name == "IPython") {
				t.Fatalf("got %d results, %d streamed, and %q", len(run.Results), streamed, run.Stdout)
			}
			if frame := run.Results[0]; !frame.Main || !strings.Contains(frame.HTML, "<td>4</td>") || string(frame.Data) != `{"n":[1,4]}` {
				t.Errorf("the frame is %+v", frame)
			}
			if picture, err := png.Decode(bytes.NewReader(run.Results[1].PNG)); err != nil || picture.Bounds().Dx() < 300 {
				t.Errorf("the figure gave %v", err)
			}
		})
	}
}

func TestLongCellOutputStreamsWholeAndIsKeptInPart(t *testing.T) {
	t.Parallel()
	var all bytes.Buffer
	run := cell(t, create(t, client.Spec{}), client.Code{Language: "bash", Source: "printf a; yes ✓ | head -n 2000000; printf z", Stdout: &all, OutputLimit: 2})
	if all.String() != "a"+strings.Repeat("✓\n", 2000000)+"z" || string(run.Stdout) != "az" || run.StdoutOmitted != 8000000 {
		t.Errorf("streamed %d bytes, kept %q and left out %d", all.Len(), run.Stdout, run.StdoutOmitted)
	}
}

// otherInterpreter makes local sandboxes look hosted, with their interpreter's port at a URL.
type otherInterpreter struct {
	provider.Provider
	url string
}

func (p otherInterpreter) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	handle, err := p.Provider.Create(ctx, spec)
	if err == nil {
		handle.Hosted = &provider.Hosted{Port: func(port int) provider.Route {
			if port == 49999 {
				return provider.Route{URL: p.url}
			}
			return handle.Server
		}}
	}
	return handle, err
}

func withInterpreter(t *testing.T, handler http.HandlerFunc) *client.Sandbox {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return createWith(t, must(client.New(client.Options{Provider: otherInterpreter{must(local.New(local.Options{})), server.URL}})), client.Spec{})
}

func TestWithoutAnInterpreterCodeRunsOnce(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusBadGateway, http.StatusNotFound} {
		sb := withInterpreter(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		code := client.Code{Language: "bash", Source: "echo $x $A; x=set; exit 3", Env: []string{"A=1"}}
		for range 2 {
			if run := must(sb.RunCode(t.Context(), code)); !run.Stateless || string(run.Stdout) != "1\n" || run.Error.Error() != "ExitStatus: 3" {
				t.Errorf("got %+v", run)
			}
		}
		if left := sh(t, sb, "ls -A /tmp"); left != "" {
			t.Errorf("%s is left", left)
		}
		_, err := sb.CreateCodeContext(t.Context(), client.CodeContextOptions{})
		expectError(t, err, client.ErrNotSupported, "no interpreter")
	}
}

func TestACellWhoseStreamBreaksIsAnError(t *testing.T) {
	t.Parallel()
	const begun = `{"type":"stdout","text":"a"}` + "\n"
	for stream, kind := range map[string]error{
		begun:                 client.ErrConnection,
		begun + `{"type":"st`: client.ErrConnection,
		begun + "<html>\n" + `{"type":"end_of_execution"}`: contract.ErrProtocol,
	} {
		sb := withInterpreter(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, stream) })
		run, err := sb.RunCode(t.Context(), client.Code{Source: "1"})
		if expectError(t, err, kind); string(run.Stdout) != "a" || run.Stateless {
			t.Errorf("got %+v", run)
		}
	}
}

func ExampleSandbox_RunCode() {
	ctx := context.Background()
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer sb.Kill(ctx)

	for _, source := range []string{"greeting=hello", `echo "$greeting again"`} {
		run, err := sb.RunCode(ctx, client.Code{Language: "bash", Source: source})
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Printf("cell %d: %q\n", run.Count, run.Stdout)
	}
	// Output:
	// cell 1: ""
	// cell 2: "hello again\n"
}

func TestFrameKeepsItsOrderAndAChartItsData(t *testing.T) {
	t.Parallel()
	sb := withPython(t, "pandas", "matplotlib")
	run := must(sb.RunCode(t.Context(), client.Code{Source: `import pandas, matplotlib.pyplot as plt
plt.bar(["a"], [3]); plt.show()
pandas.DataFrame({"z": [2**53 + 1], "a": [0.1 + 0.2]})`}))
	if len(run.Results) != 2 {
		t.Fatalf("got %+v", run)
	}
	if chart := string(run.Results[0].Chart); !strings.Contains(chart, `"label":"a","value":3`) {
		t.Errorf("the chart is %s", chart)
	}
	if data := string(run.Results[1].Data); data != `{"z":[9007199254740993],"a":[0.30000000000000004]}` {
		t.Errorf("the data is %s", data)
	}
}
