package server_test

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

type attachment struct {
	t      *testing.T
	conn   *websocket.Conn
	output string
	offset float64
}

func (s *site) dial(url string) *attachment {
	s.t.Helper()
	conn, _, err := websocket.DefaultDialer.Dial(url, s.header)
	check(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	check(s.t, conn.SetReadDeadline(time.Now().Add(2*time.Minute)))
	return &attachment{t: s.t, conn: conn}
}

func (s *site) attach(query string) *attachment {
	return s.dial("ws" + strings.TrimPrefix(s.url, "http") + "/pty?" + query)
}

// newTerminal returns the query that attaches to a new terminal, and its id.
func (s *site) newTerminal(members string) (query, id string) {
	id, _ = s.want("POST /pty/sessions", `{"shell":"/bin/sh","env":{"PS1":"","ENV":"","LD_PRELOAD":"/none"}`+members+`}`, 200, `{}`)["session_id"].(string)
	return "session_id=" + id, id
}

func (a *attachment) send(frame string) {
	a.t.Helper()
	check(a.t, a.conn.WriteMessage(websocket.TextMessage, []byte(frame)))
}

func (a *attachment) enter(line string) { a.send(`{"type":"input","data":` + quote(line+"\n") + `}`) }

func (a *attachment) next() (frame object) {
	a.t.Helper()
	if err := a.conn.ReadJSON(&frame); err != nil {
		a.t.Fatalf("%v after %q", err, a.output[max(0, len(a.output)-300):])
	}
	if frame["type"] == "output" {
		a.output, a.offset = a.output+frame["data"].(string), frame["offset"].(float64)
	}
	return frame
}

func (a *attachment) await(text string) {
	a.t.Helper()
	for !strings.Contains(a.output, text) {
		a.next()
	}
}

// refusal returns the close frame's code and reason, or "ok" if the socket was accepted.
func (a *attachment) refusal() string {
	_, _, err := a.conn.ReadMessage()
	if closed, ok := errors.AsType[*websocket.CloseError](err); ok {
		return fmt.Sprint(closed.Code, " ", closed.Text)
	}
	check(a.t, err)
	return "ok"
}

func TestTerminal(t *testing.T) {
	t.Setenv("LANG", "")
	t.Setenv("LC_ALL", "")
	s := start(t, "")
	query, id := s.newTerminal(`,"rows":30,"cols":100`)
	if !regexp.MustCompile(`^[0-9a-f]{12}$`).MatchString(id) {
		t.Errorf("the id is %q", id)
	}
	a := s.attach(query)
	if frame := a.next(); !covers(frame, object{"type": "event", "event": "started", "session_id": id}) {
		t.Errorf("the first frame is %v", frame)
	}
	a.enter(`echo "<$(stty size) $TERM $LD_PRELOAD>"; read line; stty size; read line; stty size`) // At a prompt, bash can undo a resize.
	a.await("<30 100 xterm-256color >")
	s.want("POST /pty/sessions/"+id+"/resize", `{"rows":40,"cols":120}`, 200, `{"id":"`+id+`","rows":40,"cols":120,"alive":true}`)
	a.enter("")
	a.await("40 120")
	for _, frame := range []string{`junk`, `{"type":"dance"}`, `{"type":"resize","rows":0}`, `{"type":"signal","signal":"SIGWHAT"}`, `{"type":"resize","cols":90}`} {
		a.send(frame)
	}
	a.enter("")
	a.await("40 90")
	a.enter(`printf '%04095d\342' 0; read line; printf '\234\223'`)
	a.await(strings.Repeat("0", 4095))
	a.enter("")
	a.enter(`printf '%04095d✓|\n' 1`)
	a.await("01✓|")
	if _, err := exec.LookPath("locale"); err == nil {
		a.enter(`locale charmap`)
		a.await("UTF-8")
	}

	s.want("GET /pty/sessions", "", 200, `{"sessions":[{"id":"`+id+`","cols":90}]}`)
	s.want("POST /pty/sessions/"+id+"/resize", `{"rows":40,"cols":1001}`, 400, `{}`)
	a.enter("exit 5")
	frame := a.next()
	for ; frame["type"] == "output"; frame = a.next() {
	}
	if !covers(frame, object{"event": "exited", "session_id": id, "exit_code": 5.0}) {
		t.Errorf("the last frame is %v", frame)
	}
	s.want("GET /pty/sessions/"+id, "", 200, `{"alive":false}`)
	s.want("GET /pty/sessions", "", 200, `{"sessions":[]}`)
}

func TestTerminalReplayAndSharing(t *testing.T) {
	s := start(t, `{"endpoints": {"pty_connect": {"audit": "all"}}}`)
	query, id := s.newTerminal("")
	first := s.attach(query)
	first.enter(`echo seen$((1)); while [ ! -e go ]; do sleep 0.01; done; echo missed$((2)); touch done`)
	first.await("seen1\r\n") // A terminal sends the end of a line apart from its text.
	first.conn.Close()
	testbed.Eventually(t, "the server notices", func() bool { return strings.Contains(s.audit.String(), `"method":"WS","decision":"allow"`) })
	s.write("go", "")
	testbed.Eventually(t, "the shell goes on", func() bool { return s.read("done") == "" })

	second := s.attach(query)
	if second.await("missed2"); strings.Contains(second.output, "seen1") {
		t.Errorf("delivered output came again: %q", second.output)
	}
	third := s.attach(fmt.Sprintf("%s&offset=%.0f", query, first.offset))
	third.await("missed2")
	// A job leads its process group, so setsid forks, and $! would name a process that ends by itself.
	second.enter(`seq 20000; setsid sh -c 'echo $$ >pid; echo end$((3)); exec sleep 300' &`)
	second.await("end3")
	third.await("end3")
	if a, b := second.output[:strings.Index(second.output, "end3")], third.output[:strings.Index(third.output, "end3")]; a != b || strings.Count(a, "\n") < 20000 {
		t.Errorf("two clients got %d and %d bytes", len(a), len(b))
	}

	if !alive(s.read("pid")) {
		t.Errorf("the job %q is not running", s.read("pid"))
	}
	s.want("DELETE /pty/sessions/"+id, "", 200, `{"status":"closed","session_id":"`+id+`"}`)
	s.want("GET /pty/sessions/"+id, "", 404, `{"type":"ValueError"}`)
	if alive(s.read("pid")) {
		t.Error("a job outlived its terminal")
	}
}

func TestTerminalRefusals(t *testing.T) {
	s := start(t, `{"auth": {"tokens": [`+token("admin", "*")+`,`+token("runner", "process:*")+`]}, "endpoints": {
		"pty_connect": {"limits": {"max_concurrency": 1}}, "pty_create_session": {"limits": {"max_sessions": 1}, "params": {"shells": ["/bin/sh"]}}}}`)
	admin := s.with("X-Access-Token", "admin")
	admin.want("POST /pty/sessions", `{"shell":"/bin/cat"}`, 400, `{}`)
	admin.want("POST /pty/sessions", `{}`, 403, `{"code":"shell_not_allowed"}`)
	query, id := admin.newTerminal("")
	admin.want("POST /pty/sessions", `{"shell":"/bin/sh"}`, 429, `{"type":"RuntimeError"}`)
	pid := digits(admin.want("GET /pty/sessions/"+id, "", 200, `{}`)["pid"])
	s.with("X-Access-Token", "runner").want("POST /process/"+pid+"/stdin", `{"data":"exit\n"}`, 403, `{"scope":"terminal:use"}`)
	for _, c := range []struct {
		caller      *site
		query, want string
	}{
		{s, query, "4001 Unauthorized"},
		{s.with("X-Access-Token", "wrong"), query + "&token=admin", "4001 Unauthorized"},
		{s, query + "&token=runner", "4003 Forbidden"},
		{admin, "", "1008 Missing session_id parameter"},
		{admin, "session_id=0", "1008 Unknown session: 0"},
		{s, query + "&token=admin", "ok"},
		{admin, query, "4029 pty_connect allows 1 calls at once"},
	} {
		if got := c.caller.attach(c.query).refusal(); got != c.want {
			t.Errorf("%q gave %q, want %q", c.query, got, c.want)
		}
	}
}
