package conformance

// noPID is above any that Linux gives out.
const noPID = 2147483646

// idle ends by itself, in case the target cannot kill it.
const idle = "sleep 240"

var processCases = []testCase{
	{"shell/keeps-the-streams-and-the-status-apart", Base, func(p *probe) {
		p.call("shell", object{"command": script(`echo é; printf err >&2; exit 3`)}).
			ok(object{"stdout": "é\n", "stderr": "err", "exit_code": 3, "truncated": absent})
	}},
	{"shell/splits-words-without-a-shell", Base, func(p *probe) {
		p.call("shell", object{"command": `printf [%s] $HOME * 'a  b' "c\"d" e\ f "" | #`}).
			ok(object{"stdout": `[$HOME][*][a  b][c"d][e f][][|][#]`, "stderr": "", "exit_code": 0})
	}},
	{"shell/obeys-cwd-and-env", Base, func(p *probe) {
		p.call("shell", object{"command": script(`pwd -P; echo "$GREETING"`), "cwd": p.dir(), "env": object{"GREETING": "a b"}}).
			ok(object{"stdout": p.dir() + "\na b\n"})
		p.call("shell", object{"command": "true", "cwd": p.dir() + "/none"}).invalid()
	}},
	{"shell/death-by-signal-is-negative", Base, func(p *probe) {
		p.call("shell", object{"command": script("kill -TERM $$")}).ok(object{"exit_code": -15})
	}},
	{"shell/timeout-is-500", Base, func(p *probe) {
		p.call("shell", object{"command": idle, "timeout": "0.1"}).fails(500, "TimeoutError")
	}},
	{"shell/missing-program-is-500", Base, func(p *probe) { p.call("shell", object{"command": p.id}).fails(500, "FileNotFoundError") }},
	{"shell/refuses-bad-input", Base, func(p *probe) {
		p.call("shell", nil).invalid()
		p.call("shell", object{"command": "true", "env": object{"1X": "y"}}).refuses(400, "ValueError", "env_invalid")
		p.call("shell", object{"command": "true", "env": object{"abx_x": "y"}}).refuses(403, "PolicyDenied", "env_var_denied")
	}},

	{"shell_stream/sends-every-line-and-then-the-status", Base, func(p *probe) {
		p.expect("the events", drain(p.events("shell_stream", object{"command": script(`printf 'one\n\nlast'; exit 4`)})), list{
			event("stdout", object{"data": "one"}), event("stdout", object{"data": ""}), event("stdout", object{"data": "last"}),
			event("exit", object{"exit_code": 4}),
		})
		p.expect("the events", drain(p.events("shell_stream", object{"command": script(`echo err >&2`)})),
			list{event("stderr", object{"data": "err"}), event("exit", object{"exit_code": 0})})
	}},
	{"shell_stream/is-not-buffered", Base, func(p *probe) {
		// The loop also ends if the directory goes.
		next := p.events("shell_stream", object{"command": script(`echo first; while [ ! -d go ] && [ -d "$PWD" ]; do sleep 0.05; done`), "cwd": p.dir()})
		p.expect("the first event", next(), event("stdout", object{"data": "first"}))
		p.call("files_mkdir", object{"path": p.dir() + "/go"}).ok(object{})
		p.expect("the other events", drain(next), list{event("exit", object{"exit_code": 0})})
	}},
	{"shell_stream/timeout-is-an-event", Base, func(p *probe) {
		p.expect("the events", drain(p.events("shell_stream", object{"command": idle, "timeout": 0.1})),
			list{event("error", object{"error": "timeout"}), event("exit", object{"exit_code": integer})})
	}},
	{"shell_stream/bad-input-is-plain-json", Base, func(p *probe) { p.call("shell_stream", object{"command": "echo 'open"}).invalid() }},

	{"process_start/refuses-bad-input", Base, func(p *probe) {
		p.call("process_start", nil).invalid()
		p.call("process_start", object{"command": p.id}).fails(500, "FileNotFoundError")
	}},
	{"process_list/shows-a-running-process", Base, func(p *probe) {
		pid := p.start(object{"command": idle})
		p.call("process_list", nil).ok(object{"processes": some(object{"pid": pid, "command": idle, "state": "running", "started_at": number})})
	}},
	{"process_detail/describes-a-running-process", Base, func(p *probe) {
		pid := p.start(object{"command": idle})
		p.call("process_detail", object{"pid": pid}).ok(object{"pid": pid, "command": idle, "state": "running", "started_at": number, "exit_code": nil})
	}},
	{"process_detail/refuses-other-pids", Base, func(p *probe) {
		p.call("process_detail", object{"pid": noPID}).fails(404, "NotFoundError")
		p.call("process_detail", object{"pid": "first"}).invalid()
	}},
	{"process_detail/keeps-a-finished-process", Full, func(p *probe) {
		pid := p.start(object{"command": script("exit 5"), "capture_output": true})
		p.output(pid, nil)
		p.call("process_list", nil).ok(object{"processes": each(not(object{"pid": pid}))})
		p.call("process_detail", object{"pid": pid}).ok(object{"state": "exited", "exit_code": 5})
	}},
	{"process_signal/ends-a-process", Base, func(p *probe) {
		pid := p.start(object{"command": idle})
		p.call("process_signal", object{"pid": pid, "signal": 28}).invalid()
		p.call("process_signal", object{"pid": pid, "signal": 15}).ok(object{"pid": pid, "signal": 15})
		p.eventually("the process to end", func() error {
			return match(object{"state": "exited"}, p.call("process_detail", object{"pid": pid}).ok(object{"state": text}))
		})
		p.call("process_detail", object{"pid": pid}).ok(object{"exit_code": -15})
	}},
	{"process_stdin/feeds-and-closes", Base, func(p *probe) {
		pid := p.start(object{"command": "cat", "stdin": true, "capture_output": true})
		p.call("process_stdin", object{"pid": pid}).invalid()
		p.call("process_stdin", object{"pid": pid, "data": "é"}).ok(object{"pid": pid, "written": 2, "closed": false})
		p.call("process_stdin", object{"pid": pid, "data_base64": b64("two"), "data": "loses", "eof": true}).ok(object{"written": 3, "closed": true})
		streams, _ := p.output(pid, nil)
		p.expect("the output", streams, object{"stdout": "étwo"})
	}},
	{"process_stdin/unrequested-is-409", Base, func(p *probe) {
		p.call("process_stdin", object{"pid": p.start(object{"command": idle}), "data": "x"}).fails(409, "ConflictError")
	}},
	{"process_output/follows-to-the-end", Base, func(p *probe) {
		streams, last := p.output(p.start(object{"command": script("echo out; echo err >&2; exit 6"), "capture_output": true}), nil)
		p.expect("the output", streams, object{"stdout": "out\n", "stderr": "err\n"})
		p.expect("the last reply", last, object{"events": list{}, "exit_code": 6})
	}},
	{"process_output/uncaptured-is-409", Base, func(p *probe) {
		p.call("process_output", object{"pid": p.start(object{"command": idle})}).fails(409, "ConflictError")
	}},
}
