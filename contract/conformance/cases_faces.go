package conformance

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// healthyMessage is {status: "ok"} in binary protobuf.
const healthyMessage = "\x0a\x02ok"

var rpcCases = []testCase{
	{"connect/answers-health", Full, func(p *probe) {
		p.unary("health", "/abx.v1.CoreService/Health", object{}).ok(object{"status": "ok"})
	}},
	{"connect/wrong-token-is-unauthenticated", Full, func(p *probe) {
		p.needToken()
		request := p.withToken(p.raw("POST", "/abx.v1.CoreService/Capabilities", strings.NewReader("{}")), p.id)
		request.Header.Set("Content-Type", "application/json")
		p.send("capabilities", request).is(401, object{"code": "unauthenticated"})
	}},
	{"connect/runs-a-command", Full, func(p *probe) {
		p.unary("shell", "/abx.v1.ProcessService/Shell", object{"command": script(`printf '\377'; exit 3`)}).ok(object{"stdout": "/w==", "exitCode": 3})
	}},
	{"connect/uploads-and-downloads-in-pieces", Full, func(p *probe) {
		name := p.dir() + "/f"
		next, _ := p.stream("files_upload_stream", "/abx.v1.FileOpsService/FilesUploadStream", object{"path": name, "content": b64("one")}, object{"content": b64(allBytes)})
		p.expect("the upload", drain(next), list{object{"path": name, "bytes": "259"}, cleanEnd})
		next, _ = p.stream("files_download_stream", "/abx.v1.FileOpsService/FilesDownloadStream", object{"path": name})
		var content []byte
		messages := drain(next)
		for _, message := range messages {
			content = append(content, p.unbase64(message, "content")...)
		}
		p.expect("the download", list{b64(string(content)), messages[len(messages)-1]}, list{b64("one" + allBytes), cleanEnd})
	}},
	{"connect/missing-file-is-not-found", Full, func(p *probe) {
		p.unary("files_list", "/abx.v1.FileOpsService/FilesList", object{"path": p.dir() + "/none"}).is(404, object{"code": "not_found"})
	}},
	{"grpc/answers-health", Full, func(p *probe) {
		transport := p.newTransport()
		defer transport.CloseIdleConnections()
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP2(true)
		transport.Protocols.SetUnencryptedHTTP2(true)
		response, err := transport.RoundTrip(p.grpcHealth("application/grpc"))
		if err != nil || response.ProtoMajor != 2 {
			p.skip("HTTP/2 does not reach the target")
		}
		defer response.Body.Close()
		body, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
		p.check("gRPC", err)
		p.expect("the message and the status", list{string(body), response.Trailer.Get("Grpc-Status")}, list{string(envelope([]byte(healthyMessage))), "0"})
	}},
	{"grpc/answers-health-as-grpc-web", Full, func(p *probe) {
		body := p.send("health", p.grpcHealth("application/grpc-web+proto")).has(200, "application/grpc-web").body
		if !bytes.HasPrefix(body, envelope([]byte(healthyMessage))) || !bytes.Contains(body, []byte("grpc-status: 0")) {
			p.fail("gRPC-Web: got %q, want the message and status 0", excerpt(body))
		}
	}},
}

func (p *probe) grpcHealth(mediaType string) *http.Request {
	request := p.raw("POST", "/abx.v1.CoreService/Health", bytes.NewReader(envelope(nil)))
	request.Header.Set("Content-Type", mediaType)
	request.Header.Set("Te", "trailers")
	return request
}

func envdStart(source string) object {
	return object{"process": object{"cmd": "sh", "args": list{"-c", source}}}
}

func envdEvent(name string, fields object) object { return object{"event": object{name: fields}} }

// envdOutput reads a process's events after the first. It returns each stream in base64, and the end.
func (p *probe) envdOutput(next func() any) object {
	var stdout, stderr []byte
	for {
		message := next()
		p.expect("a process's stream", message, object{"event": object{}, "trailer": absent})
		if end := member[object](message, "event", "end"); end != nil {
			p.expect("after the end event", drain(next), list{cleanEnd})
			return object{"stdout": b64(string(stdout)), "stderr": b64(string(stderr)), "end": end}
		}
		data := member[object](message, "event", "data")
		stdout, stderr = append(stdout, p.unbase64(data, "stdout")...), append(stderr, p.unbase64(data, "stderr")...)
	}
}

var e2bCases = []testCase{
	{"envd/runs-a-command", Full, func(p *probe) {
		next, _ := p.stream("shell", "/process.Process/Start", envdStart(`printf 'out\377'; printf err >&2; exit 3`))
		p.expect("the first event", next(), envdEvent("start", object{"pid": integer}))
		p.expect("the process", p.envdOutput(next), object{"stdout": b64("out\xff"), "stderr": b64("err"), "end": object{"exitCode": 3, "exited": true}})
	}},
	{"envd/sees-a-process-of-another-face", Full, func(p *probe) {
		pid := p.start(object{"command": idle})
		p.unary("process_list", "/process.Process/List", object{}).ok(object{"processes": some(object{"pid": pid})})
	}},
	{"envd/transfers-a-file", Full, func(p *probe) {
		name := p.dir() + "/" + awkwardName
		request := p.raw("POST", "/files?path="+url.QueryEscape(name), strings.NewReader(allBytes))
		request.Header.Set("Content-Type", "application/octet-stream")
		p.send("files_upload_stream", request).ok(list{object{"name": awkwardName, "path": name, "type": "file"}})
		got := p.send("files_download_stream", p.raw("GET", "/files?path="+url.QueryEscape(name), nil)).has(200, "")
		p.expect("the download", b64(string(got.body)), b64(allBytes))
	}},
	{"envd/describes-files", Full, func(p *probe) {
		entry := object{"name": "f", "path": p.file("f", "12345"), "type": "FILE_TYPE_FILE", "size": "5"}
		p.unary("files_stat", "/filesystem.Filesystem/Stat", object{"path": entry["path"]}).ok(object{"entry": entry})
		p.unary("files_list", "/filesystem.Filesystem/ListDir", object{"path": p.dir()}).ok(object{"entries": list{entry}})
		p.unary("files_stat", "/filesystem.Filesystem/Stat", object{"path": p.dir() + "/none"}).is(404, object{"code": "not_found"})
	}},
	{"interpreter/keeps-state-in-a-context", Full, func(p *probe) {
		p.need("code_run")
		p.needProgram("bash")
		id := member[string](p.unary("code_run", "/contexts", object{"language": "bash", "cwd": p.dir()}).ok(object{"id": text, "language": "bash"}), "id")
		p.cleanup(func() { p.send("code_run", p.raw("DELETE", "/contexts/"+url.PathEscape(id), nil)).has(200, "") })
		var lines list
		for _, code := range []string{"kept=$((6*7))", "echo $kept"} {
			for line := range bytes.Lines(p.unary("code_run", "/execute", object{"code": code, "context_id": id}).has(200, "").body) {
				value, err := decode(line)
				p.check("POST /execute: a line is no JSON", err)
				lines = append(lines, value)
			}
		}
		p.expect("the events", lines, some(object{"type": "stdout", "text": "42\n"}))
		p.expect("the last event", lines[len(lines)-1], object{"type": "end_of_execution"})
	}},
}
