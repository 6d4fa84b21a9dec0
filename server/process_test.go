package server_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func TestShell(t *testing.T) {
	s := start(t, "")
	s.write("sub/plain", "")
	for body, want := range map[string]string{
		script(`printf '\nx\n\n\r\ny\r'; printf e >&2; exit 7`): `{"stdout":"\nx\n\n\r\ny\r","stderr":"e","exit_code":7}`,
		script(`printf '\377\376\000'`):                         `{"stdout":"\ufffd\ufffd\u0000","stdout_base64":"//4A"}`,
		script(`kill -TERM $$`):                                 `{"exit_code":-15}`,
		script(`echo $A; pwd`, `"env":{"A":"1"},"cwd":"sub"`):   `{"stdout":"1\n$DIR/sub\n"}`,
		`{"command":"echo '$HOME' * > x"}`:                      `{"stdout":"$HOME * > x\n"}`,
		`{"command":"cat","timeout":1e300}`:                     `{"stdout":"","exit_code":0}`,
	} {
		s.want("POST /shell", body, 200, want)
	}
	s.want("POST /shell", `{"command":"nosuchprog"}`, 500, `{"type":"FileNotFoundError"}`)
	s.want("POST /shell", `{"command":"sub/plain"}`, 500, `{"type":"PermissionError"}`)
	s.want("POST /shell", `{"command":"echo 'a"}`, 400, `{"type":"ValueError"}`)
	s.want("POST /shell", `{"command":"pwd","cwd":"none"}`, 400, `{"type":"ValueError"}`)
	s.want("POST /shell", `{"command":"pwd","env":{"ABX_A":""}}`, 403, `{"code":"env_var_denied"}`)
}

func TestShellTimeoutKillsAllAndKeepsOutput(t *testing.T) {
	s := start(t, "")
	// On a busy machine the limit may pass before the script has begun, so it grows until it does not.
	for timeout := 0.2; ; timeout *= 4 {
		reply := s.want("POST /shell", script(`setsid sleep 300 & echo pid=$!; wait`, fmt.Sprint(`"timeout":`, timeout)), 500, `{"type":"TimeoutError"}`)
		if _, pid, printed := strings.Cut(reply["error"].(string), "pid="); printed {
			if alive(pid) {
				t.Error("the detached child survived")
			}
			return
		} else if timeout > 30 {
			t.Fatalf("the output is not in %v", reply)
		}
	}
}

func (s *site) events(body string) (events []string) {
	response := s.send("POST /shell/stream", strings.NewReader(body))
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, 8<<20)
	for event := nextEvent(lines); event != ""; event = nextEvent(lines) {
		events = append(events, event)
	}
	return events
}

func TestShellStream(t *testing.T) {
	s := start(t, "")
	for body, want := range map[string][]string{
		script(`printf 'a\n\nb\r\nend'; exit 3`): {`stdout {"data":"a"}`, `stdout {"data":""}`, `stdout {"data":"b\r"}`, `stdout {"data":"end","partial":true}`, `exit {"exit_code":3}`},
		script(`echo e >&2`):                     {`stderr {"data":"e"}`, `exit {"exit_code":0}`},
		`{"command":"sleep 300","timeout":0.05}`: {`error {"error":"timeout"}`, `exit {"exit_code":-9}`},
	} {
		if got := s.events(body); !slices.Equal(got, want) {
			t.Errorf("%s gave %q", body, got)
		}
	}
	if got := s.events(`{"command":"nosuchprog"}`); len(got) != 1 || !strings.HasPrefix(got[0], `error {"error":"nosuchprog`) {
		t.Errorf("a missing program gave %q", got)
	}
	if got := s.events(`{"command":"seq 100000"}`); len(got) != 100001 || got[99999] != `stdout {"data":"100000"}` {
		t.Errorf("%d events came", len(got))
	}
	s.write("line", strings.Repeat("✓", 1<<20))
	if got := s.events(`{"command":"cat line"}`); len(got) < 3 || strings.Count(strings.Join(got, ""), "✓") != 1<<20 {
		t.Errorf("a long line was damaged, in %d events", len(got))
	}

	response := s.send("POST /shell/stream", strings.NewReader(script(`echo $$; sleep 300`)))
	var first struct{ Data string }
	check(t, json.Unmarshal([]byte(strings.TrimPrefix(nextEvent(bufio.NewScanner(response.Body)), "stdout ")), &first))
	response.Body.Close()
	testbed.Eventually(t, "hanging up kills the command", func() bool { return !alive(first.Data) })
}

func TestOutputLimits(t *testing.T) {
	s := start(t, `{"endpoints": {"shell*": {"limits": {"max_output_bytes": 5}}}}`)
	s.want("POST /shell", script(`printf 'abc✓d'; printf ok >&2`), 200, `{"stdout":"abc","stderr":"ok","truncated":true,"exit_code":0}`)
	want := []string{`stdout {"data":"y"}`, `stdout {"data":"y"}`, `error {"error":"output_limit"}`, `exit {"exit_code":-9}`}
	if got := s.events(`{"command":"yes"}`); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// follow reads a process's events as the Python client does.
func (s *site) follow(pid string) (output map[string]string, last object) {
	output = map[string]string{}
	for next := 0.0; ; next = last["next"].(float64) {
		last = s.want(fmt.Sprintf("GET /process/%s/output?wait=30&since=%.0f", pid, next), "", 200, `{}`)
		events := last["events"].([]any)
		for i, event := range events {
			event := event.(object)
			if event["seq"] != next+float64(i) && last["dropped"] == false || len(event["data"].(string)) > 4096 {
				s.t.Errorf("event %d after %v is %.80v", i, next, event)
			}
			output[event["stream"].(string)] += event["data"].(string)
		}
		if len(events) == 0 && last["state"] == "exited" {
			return output, last
		}
	}
}

func TestBackgroundProcess(t *testing.T) {
	s := start(t, "")
	pid := digits(s.want("POST /process/start", script(`cat; printf '\342\234' >&2; exit 4`, `"stdin":true,"capture_output":true`), 200, `{}`)["pid"])
	s.want("GET /process/list", "", 200, `{"processes":[{"pid":`+pid+`,"state":"running"}]}`)
	s.want("GET /process/"+pid, "", 200, `{"state":"running","exit_code":null}`)
	s.want("GET /process/"+pid+"/output", "", 200, `{"events":[],"next":0,"dropped":false}`)
	s.want("POST /process/"+pid+"/stdin", `{}`, 400, `{}`)
	s.want("POST /process/"+pid+"/stdin", `{"data_base64":"YeI="}`, 200, `{"written":2,"closed":false}`)
	s.want("GET /process/"+pid+"/output?wait=30", "", 200, `{"events":[{"seq":0,"stream":"stdout","data":"a"}],"next":1}`)
	s.want("POST /process/"+pid+"/stdin", `{"data_base64":"nJM="}`, 200, `{}`)
	rest := strings.Repeat("é✓", 50_000)
	s.want("POST /process/"+pid+"/stdin", `{"data":"`+rest+`","eof":true}`, 200, `{"written":250000,"closed":true}`)
	for range 2 {
		if output, last := s.follow(pid); output["stdout"] != "a✓"+rest || output["stderr"] != "\ufffd\ufffd" || last["exit_code"] != 4.0 {
			t.Errorf("got %.40q, %v", output, last)
		}
		s.want("GET /process/list", "", 200, `{"processes":[]}`)
	}
	s.want("POST /process/"+pid+"/stdin", `{"data":"x"}`, 409, `{"type":"ConflictError"}`)
	s.want("POST /process/"+pid+"/signal", `{"signal":15}`, 404, `{"type":"NotFoundError"}`)
}

func TestBackgroundLimitsAndSignals(t *testing.T) {
	s := start(t, `{"endpoints": {"process_start": {"limits": {"max_processes": 1, "max_output_bytes": 10000}},
		"process_signal": {"params": {"allowed_signals": [9, 15]}}}}`)
	pid := digits(s.want("POST /process/start", `{"command":"seq 200000","capture_output":true}`, 200, `{}`)["pid"])
	if output, last := s.follow(pid); last["dropped"] != true || !strings.HasSuffix(output["stdout"], "\n199999\n200000\n") {
		t.Errorf("got %v after %d bytes", last, len(output["stdout"]))
	}

	pid = digits(s.want("POST /process/start", `{"command":"sleep 300"}`, 200, `{"command":"sleep 300"}`)["pid"])
	s.want("POST /process/start", `{"command":"true"}`, 429, `{"type":"ResourceError"}`)
	s.want("GET /process/"+pid+"/output", "", 409, `{"type":"ConflictError"}`)
	s.want("POST /process/"+pid+"/stdin", `{"eof":true}`, 409, `{"type":"ConflictError"}`)
	s.want("POST /process/"+pid+"/signal", `{"signal":1}`, 400, `{}`)
	s.want("POST /process/"+pid+"/signal", `{"signal":2}`, 403, `{"code":"signal_not_allowed"}`)
	s.want(fmt.Sprintf("POST /process/%d/signal", os.Getpid()), `{"signal":15}`, 403, `{"type":"PermissionError"}`)
	s.want("POST /process/"+pid+"/signal", `{"signal":"15"}`, 200, `{"signal":15}`)
	testbed.Eventually(t, "it exits", func() bool { return s.want("GET /process/"+pid, "", 200, `{}`)["exit_code"] == -15.0 })

	pid = digits(s.want("POST /process/start", `{"command":"sleep 300"}`, 200, `{}`)["pid"])
	if s.stop(); alive(pid) {
		t.Error("a process outlived the server")
	}
}
