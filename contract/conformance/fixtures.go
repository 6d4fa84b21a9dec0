package conformance

import (
	"encoding/json"
	"net/http"
	"path"
	"strings"
)

// allBytes has every byte value once.
var allBytes = func() string {
	data := make([]byte, 256)
	for i := range data {
		data[i] = byte(i)
	}
	return string(data)
}()

// dir returns a directory of the case's own, which goes when the case ends.
func (p *probe) dir() string {
	if p.scratch != "" {
		return p.scratch
	}
	p.need("files_mkdir", "files_delete")
	name := path.Join(p.Dir, p.id)
	p.cleanup(func() {
		if gone := p.call("files_delete", object{"path": name}); p.scratch != "" {
			gone.ok(object{})
		}
	})
	made := p.call("files_mkdir", object{"path": name})
	// The work directory may be root's, or on the Python server outside the base directory.
	for _, parent := range []string{"/home/user", "/tmp"} {
		if p.Dir == "" && (made.status == http.StatusForbidden || made.status == http.StatusInternalServerError) {
			name = path.Join(parent, p.id)
			made = p.call("files_mkdir", object{"path": name})
		}
	}
	p.scratch = member[string](made.ok(object{"path": like("^/.*" + p.id + "$")}), "path")
	return p.scratch
}

// file writes a file in the case's directory, and returns its path.
func (p *probe) file(name, content string) string {
	name = p.dir() + "/" + name
	p.call("files_upload_stream", object{"path": name, "content_base64": b64(content)}).ok(object{})
	return name
}

func (p *probe) holds(name, content string) {
	p.call("files_download_stream", object{"path": name}).ok(object{"content_base64": b64(content)})
}

func (p *probe) exists(name string, want bool) {
	p.call("files_stat", object{"path": name}).ok(object{"exists": want})
}

// script is the command line that runs source in a shell.
func script(source string) string {
	return "sh -c '" + strings.ReplaceAll(source, "'", `'\''`) + "'"
}

// sh runs a script in the case's directory, and returns its output.
func (p *probe) sh(source string) string {
	done := p.call("shell", object{"command": script(source), "cwd": p.dir()}).ok(object{"exit_code": 0})
	return member[string](done, "stdout")
}

// needProgram skips the case if the target lacks a program.
func (p *probe) needProgram(name string) {
	if found := p.call("shell", object{"command": script("command -v " + name)}).ok(object{"stdout": text}); member[string](found, "stdout") == "" {
		p.skip("the target has no %s", name)
	}
}

// start starts a process that is killed when the case ends, and returns its pid.
func (p *probe) start(args object) json.Number {
	p.need("process_signal")
	pid := member[json.Number](p.call("process_start", args).ok(object{"pid": integer, "command": args["command"]}), "pid")
	p.cleanup(func() { p.call("process_signal", object{"pid": pid, "signal": 9}) }) // it may have ended
	return pid
}

// output follows a captured process until enough says so, or else to its end. It returns
// the text of each stream, and the last reply.
func (p *probe) output(pid json.Number, enough func(stdout string) bool) (streams object, last any) {
	streams = object{"stdout": "", "stderr": ""}
	for next := 0; ; {
		last = p.call("process_output", object{"pid": pid, "since": next, "wait": 5}).ok(object{
			"pid": pid, "events": each(object{"seq": integer, "stream": like("^std(out|err)$"), "data": text}),
			"next": integer, "state": like("^(running|exited)$"), "exit_code": orNull(integer), "dropped": false,
		})
		events := member[list](last, "events")
		for _, event := range events {
			p.expect("the next event", event, object{"seq": next})
			stream := member[string](event, "stream")
			streams[stream], next = member[string](streams, stream)+member[string](event, "data"), next+1
		}
		p.expect("after the events", last, object{"next": next})
		if len(events) == 0 && member[string](last, "state") == "exited" || enough != nil && enough(member[string](streams, "stdout")) {
			return streams, last
		}
	}
}
