package interpreter_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/face/interpreter"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

type fixture struct {
	t           *testing.T
	url, header string
}

// serve starts a face with this rule for code_run, in YAML.
func serve(t *testing.T, rule string, keepalive time.Duration) *fixture {
	testbed.Need(t, "bash")
	document, err := policy.Parse([]byte("endpoints: {code_run: {" + rule + "}}"))
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := policy.Compile(document, policy.Options{OwnerToken: "token"})
	if err != nil {
		t.Fatal(err)
	}
	processes := process.New(process.Options{})
	server := httptest.NewServer(interpreter.New(interpreter.Config{
		Gate: admission.New(admission.Config{Policy: compiled, BaseDir: t.TempDir()}),
		Code: code.New(processes, code.Options{Patience: time.Minute}), Keepalive: keepalive,
	}))
	t.Cleanup(server.Close)
	t.Cleanup(processes.Close)
	return &fixture{t: t, url: server.URL, header: "X-Access-Token"}
}

func (f *fixture) send(method, path, body string) *http.Response {
	f.t.Helper()
	request, _ := http.NewRequest(method, f.url+path, strings.NewReader(body))
	request.Header.Set(f.header, "token")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		f.t.Fatal(err)
	}
	return reply
}

// expect checks that the reply has the parts in order, spaces aside.
func (f *fixture) expect(method, path, body string, status int, parts ...string) string {
	f.t.Helper()
	reply := f.send(method, path, body)
	defer reply.Body.Close()
	got, _ := io.ReadAll(reply.Body)
	rest, found := strings.ReplaceAll(string(got), " ", ""), true
	for i := 0; found && i < len(parts); i++ {
		_, rest, found = strings.Cut(rest, strings.ReplaceAll(parts[i], " ", ""))
	}
	if reply.StatusCode != status || !found {
		f.t.Errorf("%s %s %s gave %d %.500s, want %d with %q", method, path, body, reply.StatusCode, got, status, parts)
	}
	return string(got)
}

func bash(source string) string {
	body, _ := json.Marshal(map[string]any{"code": source, "language": "Bash", "context_id": nil})
	return string(body)
}

func TestEventsAreASCIILines(t *testing.T) {
	f := serve(t, "enabled: true", time.Hour)
	f.expect("POST", "/execute", bash("echo é😀; false"), 200,
		`{"type":"number_of_executions","execution_count":1}`+"\n"+`{"type":"stdout","text":"\u00e9\ud83d\ude00\n","timestamp":1`,
		"}\n"+`{"type":"error","name":"ExitStatus","value":"1","traceback":""}`+"\n"+`{"type":"end_of_execution"}`+"\n")
}

func TestContexts(t *testing.T) {
	f := serve(t, "enabled: true", 0)
	f.header = "E2B-Traffic-Access-Token"
	var made struct{ ID string }
	_ = json.Unmarshal([]byte(f.expect("POST", "/contexts", `{"language":"bash"}`, 200, `"language":"bash","cwd":"/`)), &made)
	in := func(source string) string { return `{"context_id":"` + made.ID + `","code":"` + source + `"}` }
	f.expect("POST", "/execute", in("x=kept"), 200)
	f.expect("POST", "/execute", in("echo =$x="), 200, "=kept=")
	f.expect("POST", "/execute", bash("echo =$x="), 200, "==")
	f.expect("GET", "/contexts", "", 200, "python", "javascript", made.ID)
	f.expect("POST", "/contexts/"+made.ID+"/restart", "", 200, made.ID)
	f.expect("POST", "/execute", in("echo =$x="), 200, "==")
	f.expect("DELETE", "/contexts/"+made.ID, "", 200)
	f.expect("POST", "/execute", in(""), 404, made.ID+" not found")
	f.expect("POST", "/execute", `{"context_id":"a","language":"bash"}`, 400, "only one")
	f.expect("POST", "/execute", `{`, 400, "malformed")
	f.expect("POST", "/contexts", `{"language":"cobol"}`, 500, "cobol")
	f.expect("POST", "/contexts", `{"language":"bash","cwd":"gone"}`, 404, "gone")
	f.header = "X-Nothing"
	f.expect("GET", "/contexts", "", 401)
}

func TestDisconnectInterruptsAndKeepsTheState(t *testing.T) {
	f := serve(t, "enabled: true", 10*time.Millisecond)
	reply := f.send("POST", "/execute", bash("x=kept; echo begun; sleep 600"))
	events := json.NewDecoder(reply.Body)
	for _, want := range []string{"stdout", "keepalive"} {
		for event := (struct{ Type string }{}); event.Type != want; {
			if err := events.Decode(&event); err != nil {
				t.Fatal(err)
			}
		}
	}
	reply.Body.Close()
	f.expect("POST", "/execute", bash("echo $x"), 200, "kept")
}

func TestPolicy(t *testing.T) {
	serve(t, "enabled: false", 0).expect("POST", "/execute", bash("true"), 404, "code_run is turned off")
	f := serve(t, "enabled: true, params: {languages: [bash]}, limits: {max_output_bytes: 100}", 0)
	f.expect("POST", "/execute", `{"code":"1"}`, 403, "python")
	f.expect("POST", "/execute", `{"language":"bash","env_vars":{"ABX_X":"1"}}`, 403, "reserved")
	f.expect("POST", "/execute", bash("yes"), 200, "OutputLimitError", "end_of_execution")
	serve(t, "enabled: true, limits: {timeout_seconds: 0.05}", 0).expect("POST", "/execute", bash("sleep 600"), 200, "TimeoutError")
}
