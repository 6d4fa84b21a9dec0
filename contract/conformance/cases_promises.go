package conformance

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing/iotest"
)

var promiseCases = []testCase{
	{"promise/shell-output-is-exact", Full, func(p *probe) {
		p.call("shell", object{"command": `printf 'a\r\nb\r'`}).ok(object{"stdout": "a\r\nb\r"})
		p.call("shell", object{"command": `printf 'a\377'`}).ok(object{"stdout": "a\uFFFD", "stdout_base64": b64("a\xff")})
	}},
	{"promise/long-output-is-exact", Full, func(p *probe) {
		var content strings.Builder
		for i := range 2000 {
			fmt.Fprint(&content, i, allBytes)
		}
		start := envdStart(`cat "$F"; cat "$F" >&2`)
		member[object](start, "process")["envs"] = object{"F": p.file("f", content.String())}
		next, _ := p.stream("shell", "/process.Process/Start", start)
		p.expect("the first event", next(), envdEvent("start", object{}))
		p.expect("the process", p.envdOutput(next), object{"stdout": b64(content.String()), "stderr": b64(content.String())})
	}},
	{"promise/command-outlives-its-connection-and-starts-once", Full, func(p *probe) {
		start := envdStart(`echo ran >>runs; printf before; while [ ! -d go ] && [ -d "$PWD" ]; do sleep 0.05; done; printf after; exit 7`)
		start["commandId"], member[object](start, "process")["cwd"] = p.id, p.dir()
		next, cut := p.stream("shell", "/process.Process/Start", start)
		first := next()
		p.expect("the first event", first, envdEvent("start", object{"pid": integer, "commandId": p.id}))
		p.expect("the second event", next(), envdEvent("data", object{"stdout": b64("before")}))
		cut()
		next, cut = p.stream("shell", "/process.Process/Start", start)
		p.expect("the retried start", next(), envdEvent("start", object{"pid": member[any](first, "event", "start", "pid")}))
		cut()
		p.call("files_mkdir", object{"path": p.dir() + "/go"}).ok(object{})
		next, _ = p.stream("shell", "/process.Process/Connect", object{"process": object{"commandId": p.id}, "offset": "6", "owner": true})
		p.expect("the resumed stream", next(), envdEvent("start", object{}))
		p.expect("the rest", p.envdOutput(next), object{"stdout": b64("after"), "end": object{"exitCode": 7}})
		p.holds(p.dir()+"/runs", "ran\n")
	}},
	{"promise/kill-reaches-an-orphan", Full, func(p *probe) {
		pid := p.start(object{"command": script("(" + idle + " & echo $!); exec " + idle), "capture_output": true})
		streams, _ := p.output(pid, func(stdout string) bool { return strings.HasSuffix(stdout, "\n") })
		p.expect("the output", streams, object{"stdout": like(`^\d+\n$`)})
		state := object{"command": "cat /proc/" + strings.TrimSpace(member[string](streams, "stdout")) + "/stat"}
		alive := object{"stdout": like(`\) [^ZX] `)}
		p.call("shell", state).ok(alive)
		p.call("process_signal", object{"pid": pid, "signal": 9}).ok(object{})
		p.eventually("the orphan to end", func() error { return match(not(alive), p.call("shell", state).ok(object{})) })
	}},
	{"promise/cut-upload-leaves-the-old-file", Full, func(p *probe) {
		name := p.file("f", "old")
		half := `{"path":` + string(encode(name)) + `,"content_base64":"` + strings.Repeat("QUJD", 1<<18)
		request := p.raw("POST", "/files/upload-stream", io.MultiReader(strings.NewReader(half), iotest.ErrReader(errors.New("cut"))))
		request.ContentLength = int64(2 * len(half))
		if response, err := p.transport.RoundTrip(request); err == nil {
			response.Body.Close()
			p.expect("the status of half an upload", response.StatusCode, not(200))
		}
		p.eventually("the litter to go", func() error {
			return match(object{"entries": list{named("f")}}, p.call("files_list", object{"path": p.dir()}).ok(object{}))
		})
		p.holds(name, "old")
	}},
	{"promise/upload-keeps-mode-and-links", Full, func(p *probe) {
		if p.discovered.Endpoints["files_upload_stream"].Params["overwrite"] == false {
			p.skip("the policy of files_upload_stream forbids overwriting")
		}
		p.sh("echo old >f && chmod 751 f && ln f other")
		p.call("files_stat", object{"path": p.file("f", "new")}).ok(object{"permissions": "751"})
		p.holds(p.dir()+"/other", "new")
	}},
	{"promise/large-file-goes-both-ways", Full, func(p *probe) {
		content := strings.Repeat(allBytes, 1<<15) // in base64, more than the limit of other bodies
		p.holds(p.file("f", content), content)
	}},
}
