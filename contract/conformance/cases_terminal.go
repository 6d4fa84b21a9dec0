package conformance

import (
	"fmt"
	"net/http"
)

// terminal starts a shell that is closed when the case ends, and returns its id.
func (p *probe) terminal() string {
	p.need("pty_delete_session")
	made := p.call("pty_create_session", object{"shell": "/bin/sh", "cols": 100, "rows": 30, "env": object{"GREETING": "hello"}}).
		ok(object{"session_id": like("^[0-9a-f]{12}$")})
	id := member[string](made, "session_id")
	p.cleanup(func() { p.call("pty_delete_session", object{"id": id}) }) // it may have ended
	p.expect("the new terminal", made, object{"pid": integer, "ws_url": like(`^ws://.*/pty\?session_id=` + id)})
	return id
}

func (p *probe) attach(id, query string) socket {
	p.need("pty_connect")
	s := p.dial("session_id="+id+query, p.header())
	p.expect("the first frame", s.frame("the first frame"), object{"type": "event", "event": "started", "session_id": id, "pid": integer})
	return s
}

func (s socket) enter(line string) { s.write(object{"type": "input", "data": line + "\n"}) }

func session(id string, cols, rows int) object {
	return object{"id": id, "pid": integer, "created_at": number, "cols": cols, "rows": rows, "alive": true}
}

var terminalCases = []testCase{
	{"pty_create_session/takes-only-known-shells", Base, func(p *probe) {
		p.terminal()
		p.call("pty_create_session", object{"shell": "/bin/" + p.id}).invalid()
	}},
	{"pty_list_sessions/shows-a-terminal", Base, func(p *probe) {
		id := p.terminal()
		p.call("pty_list_sessions", nil).ok(object{"sessions": some(session(id, 100, 30))})
	}},
	{"pty_detail/describes-a-terminal", Base, func(p *probe) {
		id := p.terminal()
		p.call("pty_detail", object{"id": id}).ok(session(id, 100, 30))
		p.call("pty_detail", object{"id": p.id}).fails(404, "ValueError")
	}},
	{"pty_resize/reaches-the-shell", Base, func(p *probe) {
		id := p.terminal()
		p.call("pty_resize", object{"id": id, "cols": 1001, "rows": 40}).invalid()
		s := p.attach(id, "")
		s.enter("echo $((6 * 7))waits; read line; stty size") // At a prompt, bash can undo a resize.
		s.await("42waits")
		p.call("pty_resize", object{"id": id, "cols": 120, "rows": 40}).ok(session(id, 120, 40))
		s.enter("")
		s.await("40 120")
	}},
	{"pty_delete_session/closes-a-terminal", Base, func(p *probe) {
		id := p.terminal()
		p.call("pty_delete_session", object{"id": id}).ok(object{"status": "closed", "session_id": id})
		p.call("pty_delete_session", object{"id": id}).fails(404, "ValueError")
	}},

	{"pty_connect/carries-input-output-and-the-exit", Base, func(p *probe) {
		id := p.terminal()
		s := p.attach(id, "")
		s.write(object{"type": "later"})
		s.enter(`echo $((6 * 7))waits; read line; echo "$GREETING $TERM $(stty size)"`)
		s.await("42waits")
		s.write(object{"type": "resize", "cols": 90})
		s.enter("")
		s.await("hello xterm-256color 30 90")
		s.enter("exit")
		frame := s.frame("the exit")
		for member[string](frame, "type") == "output" {
			frame = s.frame("the exit")
		}
		p.expect("the last frame", frame, object{"type": "event", "event": "exited", "session_id": id})
	}},
	{"pty_connect/shell-outlives-the-socket", Base, func(p *probe) {
		id := p.terminal()
		first := p.attach(id, "")
		first.enter("kept=$((6*7)); echo set$kept")
		first.await("set42")
		first.conn.Close()
		second := p.attach(id, "")
		second.enter("echo still$kept")
		second.await("still42")
	}},
	{"pty_connect/unknown-terminal-is-1008", Base, func(p *probe) {
		p.dial("session_id="+p.id, p.header()).closes(1008)
		p.dial("", p.header()).closes(1008)
	}},
	{"pty_connect/wrong-token-is-4001", Base, func(p *probe) {
		p.needToken()
		p.dial("session_id="+p.terminal(), p.withToken(&http.Request{}, p.id).Header).closes(4001)
	}},
	{"pty_connect/every-client-gets-all-output", Full, func(p *probe) {
		id := p.terminal()
		first, second := p.attach(id, ""), p.attach(id, "")
		first.enter("echo both$((6*7))")
		first.await("both42")
		second.await("both42")
	}},
	{"pty_connect/resumes-at-an-offset", Full, func(p *probe) {
		id := p.terminal()
		first := p.attach(id, "")
		first.enter("echo seen$((6*7))")
		last := first.await("seen42")
		p.expect("an output frame", last, object{"offset": integer})
		first.enter("echo missed$((6*7))")
		first.await("missed42")
		p.attach(id, fmt.Sprint("&offset=", member[any](last, "offset"))).await("missed42")
	}},
}
