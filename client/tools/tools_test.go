package tools_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"log"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/clienttest"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/tools"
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
	sb, err := client.Create(ctx, client.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer sb.Kill(ctx)
	set, err := tools.New(ctx, sb, tools.Options{})
	if err != nil {
		log.Fatal(err)
	}

	// A model that was given set.Tools() makes these calls.
	set.Call(ctx, "shell", json.RawMessage(`{"command": "echo hello >note.txt"}`))
	fmt.Println(strings.Fields(set.Call(ctx, "view", json.RawMessage(`{"path": "note.txt"}`)).Text))
	fmt.Println(set.Call(ctx, "view", json.RawMessage(`{"file": "note.txt"}`)).Text)
	// Output:
	// [1 hello]
	// [E9000] path is missing; there is no argument "file"
	// Call view with a JSON object of: path (string), start_line (integer, optional), end_line (integer, optional).
}

type args = map[string]any

// agent calls the tools of a real sandbox.
type agent struct {
	t   *testing.T
	sb  *client.Sandbox
	set *tools.Set
}

func newAgent(t *testing.T, spec client.Spec, options tools.Options) agent {
	t.Parallel()
	sb := must(client.Create(t.Context(), spec))
	t.Cleanup(func() { sb.Kill(context.Background()) })
	return agent{t, sb, must(tools.New(t.Context(), sb, options))}
}

func (a agent) call(fails bool, tool string, in args, parts []string) tools.Result {
	a.t.Helper()
	result := a.set.Call(a.t.Context(), tool, must(json.Marshal(in)))
	if result.IsError != fails || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(result.Text, part) }) {
		a.t.Fatalf("%s %.200v: failed: %t, with\n%.2000s\nwant %q", tool, in, result.IsError, result.Text, parts)
	}
	return result
}

// does and fails make a call whose result must have these parts.
func (a agent) does(tool string, in args, parts ...string) tools.Result {
	a.t.Helper()
	return a.call(false, tool, in, parts)
}

func (a agent) fails(tool string, in args, parts ...string) tools.Result {
	a.t.Helper()
	return a.call(true, tool, in, parts)
}

func (a agent) sh(line string, parts ...string) string {
	a.t.Helper()
	return a.does("shell", args{"command": line}, parts...).Text
}

func names(all []tools.Tool) (names []string) {
	for _, tool := range all {
		names = append(names, tool.Name)
	}
	return names
}

func TestShell(t *testing.T) {
	a := newAgent(t, client.Spec{}, tools.Options{})
	a.sh("cd /tmp; A=1", "[The shell is in /tmp]")
	a.fails("shell", args{"command": "printf out; echo err >&2; exit 3"}, "out\n[stderr]\nerr\n[exit status 3]")
	a.fails("shell", args{"command": "if then"}, "syntax error", "[exit status 2]")
	timedOut := a.fails("shell", args{"command": "cd /; A=2; sleep 300", "timeout": 0.3}, "timed out after 300ms", "as they were")
	if got := a.sh("echo $PWD $A"); got != "/tmp 1\n" || !errors.Is(timedOut.Cause, client.ErrTimeout) {
		t.Errorf("got %q after %v", got, timedOut.Cause)
	}
	a.sh("cat", "[no output]")
	a.sh(`printf 'a\377b'`, "a\uFFFDb")
	a.fails("shell", args{"command": strings.Repeat(":", 128<<10)}, "write_file")
	a.sh(strings.Repeat(" ", 128<<10-1))

	testbed.Check(t, a.sb.Kill(t.Context()))
	if gone := a.fails("shell", args{"command": "true"}); !errors.Is(gone.Cause, client.ErrSandboxNotFound) {
		t.Errorf("got %v", gone.Cause)
	}
	_, err := tools.New(t.Context(), a.sb, tools.Options{})
	testbed.ExpectError(t, err, client.ErrSandboxNotFound)
}

var savedFile = regexp.MustCompile(`/tmp/abx-output-[\w-]+\.txt`)

func TestLongOutputSaysWhereTheRestIs(t *testing.T) {
	a := newAgent(t, client.Spec{}, tools.Options{MaxText: 1024})
	text := a.sh("seq 5000 | tee numbers", "1\n2\n", "bytes cut", "5000\n", "All of it is in")
	if len(text) > 1300 {
		t.Errorf("%d bytes", len(text))
	}
	a.does("view", args{"path": savedFile.FindString(text), "start_line": 2500, "end_line": 2500}, "  2500\t2500\n")
	text = a.does("search_files", args{"pattern": "0$"}, "bytes cut").Text
	a.sh("grep -c . "+savedFile.FindString(text), "500\n")
	text = a.does("run_code", args{"code": "seq 5000 >&2", "language": "shell"}, "bytes cut").Text
	a.sh("cmp numbers " + savedFile.FindString(text))
	if text = a.sh("yes ✓✓ | head -c 7000000", "first and last 1 MiB"); strings.Contains(text, "\uFFFD") {
		t.Errorf("a character was split: %s", text)
	}
}

func TestOutputThatCannotBeSaved(t *testing.T) {
	fake := clienttest.New(t, nil)
	fake.OnCommand("*", client.Result{Stdout: make([]byte, 1<<20)})
	fake.FailOnce(clienttest.OpWrite, "*", client.ErrDiskFull)
	a := agent{t: t, set: must(tools.New(t.Context(), fake.Sandbox(), tools.Options{Names: []string{"run_command"}}))}
	a.does("run_command", args{"command": "x"}, "could not be saved")
}

func TestView(t *testing.T) {
	a := newAgent(t, client.Spec{}, tools.Options{MaxText: 2048})
	a.sh(`seq 1000 >n; printf '\357\273\277a\r\nb' >crlf; : >empty; head -c 200000 /dev/zero | tee zeros | tr '\0' x >wide; mkfifo pipe
		mkdir -p src/deep .git; touch src/deep/hidden .git/hidden; echo hi >src/a.go; ln -s src link; seq 1500000 >big`)
	var paged strings.Builder
	for next := "1"; next != ""; {
		text, more, _ := strings.Cut(a.does("view", args{"path": "n", "start_line": json.Number(next)}).Text, "[Lines ")
		paged.WriteString(text)
		_, next, _ = strings.Cut(strings.TrimSuffix(more, ".]"), "of 1000. For more, view with start_line ")
	}
	if want := must(a.sb.Command(t.Context(), "cat", "-n", "n").Output()); paged.String() != string(want) {
		t.Errorf("the pages are not the file:\n%s", paged.String())
	}
	if got := a.does("view", args{"path": "crlf"}).Text; got != "     1\ta\n     2\tb\n" {
		t.Errorf("got %q", got)
	}
	a.does("view", args{"path": "big", "start_line": 7, "end_line": 7.0}, "     7\t7\n[Lines 7 to 7. For more")
	a.does("view", args{"path": "wide"}, "198976 bytes cut")
	a.does("view", args{"path": "empty"}, "empty")
	if listing := a.does("view", args{"path": "."}, ".git/\n", "link (link)\n", "src/\nsrc/a.go (3 bytes)\nsrc/deep/\n").Text; strings.Contains(listing, "hidden") {
		t.Errorf("got %s", listing)
	}
	a.fails("view", args{"path": "n", "start_line": 1001}, "there are 1000 lines")
	a.fails("view", args{"path": "n", "start_line": 5, "end_line": 4}, "no range")
	a.fails("view", args{"path": "zeros"}, "not UTF-8 text")
	a.fails("view", args{"path": "pipe"}, "a pipe")
	a.fails("view", args{"path": "missing"}, "[E4001]", "missing")
	a.sh("cd src")
	a.fails("view", args{"path": "a.go"}, "Use /home/user/src/a.go")
}

func TestViewImages(t *testing.T) {
	a := newAgent(t, client.Spec{}, tools.Options{})
	picture := func(width int) []byte {
		var encoded bytes.Buffer
		testbed.Check(t, png.Encode(&encoded, image.NewGray(image.Rect(0, 0, width, 2))))
		return encoded.Bytes()
	}
	for name, data := range map[string][]byte{"ok": picture(3), "wide": picture(8001), "damaged": picture(3)[:12], "heavy": append(picture(3), make([]byte, 4<<20)...)} {
		a.does("write_file", args{"path": name, "content": data, "encoding": "base64"})
	}
	if got := a.does("view", args{"path": "ok"}, "3x2").Images; len(got) != 1 || got[0].MediaType != "image/png" || !bytes.Equal(got[0].Data, picture(3)) {
		t.Errorf("got %v", got)
	}
	a.fails("view", args{"path": "wide"}, "smaller")
	a.fails("view", args{"path": "heavy"}, "smaller")
	a.fails("view", args{"path": "damaged"}, "damaged image")
}

func TestEditsSentAtOnceAllLand(t *testing.T) {
	a := newAgent(t, client.Spec{}, tools.Options{})
	a.sh("seq -f '<%g>' 0 9 >f; chmod 755 f")
	var edits sync.WaitGroup
	for i := range 10 {
		edits.Go(func() {
			a.set.Call(t.Context(), "edit_file", must(json.Marshal(args{"path": "f", "old_text": fmt.Sprintf("<%d>", i), "new_text": "x"})))
		})
	}
	edits.Wait()
	a.sh("test -x f && tr -d '\n' <f", "xxxxxxxxxx")
	a.fails("edit_file", args{"path": "f", "old_text": " x", "new_text": ""}, "The white space differs")
}

func TestPatch(t *testing.T) {
	testbed.Need(t, "git")
	a := newAgent(t, client.Spec{}, tools.Options{})
	a.sh(`mkdir repo; cd repo; git init -q; seq 20 >a; seq 30 50 >moved; chmod 755 moved; echo x >gone; echo y >'é m'; git add .
		git -c user.name=t -c user.email=t@example.com commit -qm first; cp -r . ../copy
		sed -i 's/^7$/seven/' a; mkdir d; mv moved d/; echo 51 >>d/moved; rm gone; chmod +x 'é m'; printf new >new; : >empty; git add -A`)
	patch := a.sh("git diff --cached -M")
	a.fails("apply_patch", args{"cwd": "copy", "patch": patch + "--- a/a\n+++ b/a\n@@\n 12\n-13 \n-nothing\n"}, "No file was changed", "hunk 1 of a does not match")
	a.sh(`test -z "$(git -C ../copy status --porcelain)"`)
	a.does("apply_patch", args{"cwd": "copy", "patch": patch}, "changed copy/a\n", "added copy/d/moved\n", "removed copy/gone")
	a.sh(`git -C ../copy add -A; test "$(git write-tree)" = "$(git -C ../copy write-tree)"`)

	a.fails("apply_patch", args{"patch": "*** Begin Patch\n*** Add File: repo/a\n+x\n*** End Patch"}, "exists already")
	a.fails("apply_patch", args{"patch": "*** Begin Patch\n*** Delete File: repo/d\n*** End Patch"}, "not a regular file")
	a.fails("apply_patch", args{"patch": "--- a/a\n+++ b/a\n@@\n-1\n"}, "Use /home/user/repo/a")
}

func TestBackgroundOutputCanBePaged(t *testing.T) {
	a := newAgent(t, client.Spec{}, tools.Options{MaxText: 1024})
	var page struct {
		ProcessID  string `json:"process_id"`
		NextOffset int    `json:"next_offset"`
		Output     string
	}
	read := func(result tools.Result) { testbed.Check(t, json.Unmarshal([]byte(result.Text), &page)) }
	read(a.does("start_command", args{"command": "read n; yes ✓✓ | head -n $n"}))
	a.does("send_input", args{"process_id": page.ProcessID, "input": "500\n"})
	a.does("command_output", args{"process_id": page.ProcessID, "wait": 60}, `"exit_code":0`, "oldest")
	all := ""
	for page.Output = "."; page.Output != ""; all += page.Output {
		read(a.does("command_output", args{"process_id": page.ProcessID, "offset": page.NextOffset, "oldest": true}))
	}
	if all != strings.Repeat("✓✓\n", 500) {
		t.Errorf("got %q", all)
	}
}

func TestBrowser(t *testing.T) {
	if testing.Short() {
		t.Skip("Chromium is slow to start")
	}
	testbed.Need(t, "chromium")
	testbed.Need(t, "/usr/bin/python3")
	a := newAgent(t, client.Spec{
		Network: client.Network{Off: true}, Policy: []byte("groups: [browser]\nendpoints: {browser_navigate: {params: {allow_loopback: true}}}"),
	}, tools.Options{})
	a.does("write_file", args{"path": "index.html", "content": `<title>Form</title><input id=q value=old><button onclick="console.log('got', q.value)">Send</button>`})
	a.does("start_command", args{"command": "python3 -m http.server 3000"})
	testbed.Check(t, a.sb.WaitForPort(t.Context(), 3000))
	a.does("browser_navigate", args{"url": "http://localhost:3000/"}, "status 200", `"Form"`, "Send")
	a.does("browser_content", args{"html": true}, `<input id="q"`)
	a.does("browser_type", args{"selector": "#q", "text": "new"})
	a.does("browser_click", args{"selector": "text=Send"})
	a.does("browser_evaluate", args{"script": "[q.value]"}, `["new"]`)
	a.does("browser_console", nil, "log: got new")
	if shot := a.does("browser_screenshot", nil); len(shot.Images) != 1 {
		t.Errorf("got %d images", len(shot.Images))
	}
}

func TestWhichTools(t *testing.T) {
	a := newAgent(t, client.Spec{}, tools.Options{})
	want := "shell view write_file edit_file apply_patch search_files run_code start_command command_output send_input stop_command"
	if got := strings.Join(names(a.set.Tools()), " "); got != want {
		t.Errorf("got %s", got)
	}
	a.set = must(tools.New(t.Context(), a.sb, tools.Options{Names: []string{"view", "view"}}))
	a.fails("shell", args{"command": "true"}, `there is no tool "shell"`, "The tools are: view.")
	if none := must(tools.New(t.Context(), a.sb, tools.Options{Names: []string{}})); len(none.Tools()) > 0 {
		t.Error("an empty list gave tools")
	}
	for _, bad := range []tools.Options{{Names: []string{"veiw"}}, {MaxText: -1}} {
		_, err := tools.New(t.Context(), a.sb, bad)
		testbed.ExpectError(t, err, client.ErrInvalidArgument)
	}
}

func TestBadArguments(t *testing.T) {
	set := must(tools.New(t.Context(), clienttest.New(t, nil).Sandbox(), tools.Options{}))
	for arguments, want := range map[string]string{
		`{"path": "a`: "not valid JSON", `["a"]`: "not a JSON object", ``: "path is missing", `{"path": null}`: "path is missing",
		`{"Path": "a"}`: `no argument "Path"`, `{"path": 1, "end_line": "2"}`: "end_line must be of the type integer; path must be of the type string",
		`{"path": "a", "end_line": 1.5}`: "integer", `{"path": "a", "end_line": 1e30}`: "integer",
	} {
		if got := set.Call(t.Context(), "view", json.RawMessage(arguments)); !got.IsError || !strings.Contains(got.Text, want) || !strings.Contains(got.Text, "Call view with") {
			t.Errorf("%s: got %s", arguments, got.Text)
		}
	}
	if got := set.Call(t.Context(), "view", json.RawMessage(`{"path": "/tmp", "start_line": 1.0, "end_line": null}`)); got.IsError {
		t.Errorf("got %s", got.Text)
	}
}

func FuzzArguments(f *testing.F) {
	all := tools.All()
	for i, tool := range all {
		for _, values := range []args{{"string": "", "number": -1, "integer": -1}, {"string": "\x00", "number": 1e300, "integer": 1 << 53}} {
			in := args{}
			for name, property := range tool.Schema["properties"].(args) {
				kind, _ := property.(args)["type"].(string)
				in[name] = values[kind]
			}
			f.Add(uint8(i), must(json.Marshal(in)))
		}
	}
	f.Fuzz(func(t *testing.T, tool uint8, arguments []byte) {
		set := must(tools.New(t.Context(), clienttest.New(t, nil).Sandbox(), tools.Options{Names: names(all)}))
		got := set.Call(t.Context(), all[int(tool)%len(all)].Name, arguments)
		if got.Text == "" || !utf8.ValidString(got.Text) || got.Cause != nil && !got.IsError {
			t.Errorf("got %+v", got)
		}
	})
}

func TestSearchTakesTheGlobsThatModelsWrite(t *testing.T) {
	a := newAgent(t, client.Spec{}, tools.Options{})
	a.does("shell", args{"command": "mkdir -p src/deep lib; touch top.js src/a.js src/deep/b.ts lib/c.js"})
	for glob, want := range map[string]string{
		"**/*.js": "./lib/c.js ./src/a.js ./top.js", "src/**/*.{js,ts}": "./src/a.js ./src/deep/b.ts", "./lib/*": "./lib/c.js", "{top,c}.js": "./lib/c.js ./top.js",
	} {
		var found struct{ Matches string }
		testbed.Check(t, json.Unmarshal([]byte(a.does("search_files", args{"glob": glob}).Text), &found))
		if got := strings.Join(slices.Sorted(strings.FieldsSeq(found.Matches)), " "); got != want {
			t.Errorf("%s found %q", glob, got)
		}
	}
	a.does("search_files", args{"path": "~/lib"}, "/lib/c.js")
	a.fails("search_files", args{"glob": strings.Repeat("{a,b}", 40)}, "fewer choices")
}

// One such image would make a model's API refuse every later request of the conversation.
func TestAFigureThatIsTooLargeIsLeftOut(t *testing.T) {
	testbed.Need(t, "/usr/bin/python3")
	a := newAgent(t, client.Spec{}, tools.Options{})
	for name, width := range map[string]int{"wide": 8001, "narrow": 3} {
		var encoded bytes.Buffer
		testbed.Check(t, png.Encode(&encoded, image.NewGray(image.Rect(0, 0, width, 2))))
		testbed.Check(t, a.sb.Files().Write(t.Context(), name, &encoded))
	}
	const code = `
class Figure(str):
    def _repr_png_(self): return open(self, "rb").read()
display(Figure("wide"))
display(Figure("narrow"))`
	if images := a.does("run_code", args{"code": code}, "Not shown", "8000 pixels").Images; len(images) != 1 {
		t.Errorf("got %d images", len(images))
	}
}
