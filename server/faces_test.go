package server_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/abxv1/abxv1connect"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/envdv1/envdv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// A decision is "ok", or the kind of the error.
const (
	ok       = "ok"
	disabled = "endpoint_disabled"
)

// attempts are one operation as each face spells it.
type attempts map[string]func() string

func (s *site) httpDecision(request, body string) string {
	response := s.send(request, strings.NewReader(body))
	defer response.Body.Close()
	if response.StatusCode < 300 {
		return ok
	}
	var reply struct{ Kind string }
	_ = json.NewDecoder(response.Body).Decode(&reply)
	return cmp.Or(reply.Kind, response.Status)
}

func rpcDecision(_ any, err error) string {
	if refusal := wire.FromRPCError(err); refusal != nil {
		return string(refusal.Kind)
	} else if err != nil {
		return err.Error()
	}
	return ok
}

// operation returns the attempts at something like "read a/b" or "run ls -l".
func (s *site) operation(text string) attempts {
	ctx, client := s.t.Context(), s.rpc()
	verb, argument, _ := strings.Cut(text, " ")
	query, body := "?path="+url.QueryEscape(argument), `{"path":`+quote(argument)
	envdFiles, envdProcesses := envdv1connect.NewFilesystemClient(client, s.url), envdv1connect.NewProcessClient(client, s.url)
	rest := func(request, body string) func() string {
		return func() string { return s.httpDecision(request, body) }
	}
	all := attempts{}
	for face, options := range map[string][]connect.ClientOption{"Connect": nil, "gRPC": {connect.WithGRPC()}} {
		files := abxv1connect.NewFileOpsServiceClient(client, s.url, options...)
		all[face] = map[string]func() string{
			"read": func() string {
				return rpcDecision(receiveAll(files.FilesDownloadStream(ctx, &abxv1.FilesDownloadStreamRequest{Path: argument})))
			},
			"write": func() string {
				stream, err := files.FilesUploadStream(ctx)
				check(s.t, err)
				_ = stream.Send(&abxv1.FilesUploadStreamRequest{Path: argument, Content: []byte("hi")})
				return rpcDecision(stream.CloseAndReceive())
			},
			"list":   func() string { return rpcDecision(files.FilesList(ctx, &abxv1.FilesListRequest{Path: argument})) },
			"delete": func() string { return rpcDecision(files.FilesDelete(ctx, &abxv1.FilesDeleteRequest{Path: argument})) },
			"move": func() string {
				return rpcDecision(files.FilesMove(ctx, &abxv1.FilesMoveRequest{Source: "file", Destination: argument}))
			},
			"run": func() string {
				return rpcDecision(abxv1connect.NewProcessServiceClient(client, s.url, options...).Shell(ctx, &abxv1.ShellRequest{Command: argument}))
			},
			"terminal": func() string {
				terminals := abxv1connect.NewTerminalServiceClient(client, s.url, options...)
				return rpcDecision(terminals.PtyCreateSession(ctx, &abxv1.PtyCreateSessionRequest{Shell: new("/bin/sh")}))
			},
		}[verb]
	}
	startOnEnvd := func(argv []string, pty *envdv1.PTY) func() string {
		return func() string {
			stream, err := envdProcesses.Start(ctx, &envdv1.StartRequest{Process: &envdv1.ProcessConfig{Cmd: argv[0], Args: argv[1:], Cwd: &s.dir}, Pty: pty})
			if err == nil {
				defer stream.Close()
				stream.Receive()
				err = stream.Err()
			}
			return rpcDecision(nil, err)
		}
	}
	switch verb {
	case "read":
		all["REST"], all["envd"] = rest("GET /files/download-stream"+query, ""), rest("GET /files"+query, "")
	case "write":
		all["REST"] = rest("POST /files/upload-stream", body+`,"content_base64":"aGk="}`)
		all["envd"] = func() string {
			return s.with("Content-Type", "application/octet-stream").httpDecision("POST /files"+query, "hi")
		}
	case "list":
		all["REST"] = rest("GET /files/list"+query, "")
		all["envd"] = func() string { return rpcDecision(envdFiles.ListDir(ctx, &envdv1.ListDirRequest{Path: argument})) }
	case "delete":
		all["REST"] = rest("DELETE /files"+query, "")
		all["envd"] = func() string { return rpcDecision(envdFiles.Remove(ctx, &envdv1.RemoveRequest{Path: argument})) }
	case "move":
		all["REST"] = rest("POST /files/move", `{"source":"file","destination":`+quote(argument)+`}`)
		all["envd"] = func() string {
			return rpcDecision(envdFiles.Move(ctx, &envdv1.MoveRequest{Source: "file", Destination: argument}))
		}
	case "run":
		all["REST"], all["envd"] = rest("POST /shell", `{"command":`+quote(argument)+`}`), startOnEnvd(strings.Fields(argument), nil)
		all["REST events"] = rest("POST /shell/stream", `{"command":`+quote(argument)+`}`)
	case "terminal":
		all["REST"] = rest("POST /pty/sessions", `{"shell":"/bin/sh"}`)
		all["envd"] = startOnEnvd([]string{"/bin/sh"}, &envdv1.PTY{Size: &envdv1.PTY_Size{Cols: 80, Rows: 24}})
		all["WebSocket"] = func() string {
			_, reply := s.call("POST /pty/sessions", `{"shell":"/bin/sh"}`)
			return strings.Replace(s.attach(fmt.Sprint("session_id=", reply["session_id"])).refusal(), "4003 Endpoint disabled", disabled, 1)
		}
	}
	return all
}

func TestEveryFaceDecidesAlike(t *testing.T) {
	preset := func(name string) string { return `{"preset": "` + name + `"}` }
	everything := func(decisions ...string) map[string]string {
		table := map[string]string{}
		for i, operation := range []string{"read file", "write file", "list .", "delete file", "move other", "run true", "terminal", "read .env"} {
			table[operation] = decisions[i]
		}
		return table
	}
	for policy, decisions := range map[string]map[string]string{
		preset("default"):       everything(ok, ok, ok, ok, ok, ok, ok, ok),
		preset("transfer-only"): everything(ok, ok, disabled, disabled, disabled, disabled, disabled, ok),
		preset("locked"):        everything(disabled, disabled, disabled, disabled, disabled, disabled, disabled, disabled),
		preset("read-only"):     everything(ok, disabled, ok, disabled, disabled, disabled, disabled, ok),
		preset("hardened"):      everything(ok, ok, ok, ok, ok, disabled, disabled, "path_denied"),
		`{"defaults": {"paths": {"deny": ["*.key"]}, "params": {"deny_extensions": [".sh"]}}}`: {
			"read ../outside": "path_not_allowed", "read escape": "path_not_allowed", "write escape": "path_not_allowed", "list ..": "path_not_allowed",
			"read keys/a.key": "path_denied", "read alias": "path_denied", "write b.key": "path_denied", "move b.key": "path_denied",
			"delete keys": "path_denied", "delete .": "path_denied", "delete escape": ok, "list keys": ok,
			"write a.sh": "extension_not_allowed", "move a.sh": "extension_not_allowed",
		},
		`{"defaults": {"paths": {"read_only": true, "symlinks": "never"}}}`: {
			"read file": ok, "read alias": "symlink_denied", "write file": "read_only", "delete file": "read_only", "move other": "read_only",
		},
		`{"endpoints": {"shell*": {"params": {"allow_commands": ["true", "cat {path}", "echo ..."], "deny_commands": ["echo -n ..."]}}}}`: {
			"run true": ok, "run cat file": ok, "run echo a": ok, "run false": "command_not_allowed", "run ./true": "command_not_allowed",
			"run echo -n a": "command_not_allowed", "run cat escape": "path_not_allowed",
		},
	} {
		s := start(t, policy)
		s.write("../outside", "")
		s.write(".env", "")
		s.write("keys/a.key", "")
		s.link("alias", "keys/a.key")
		check(t, os.WriteFile(filepath.Join(s.dir, "true"), []byte("#!/bin/sh\n"), 0o755))
		for operation, want := range decisions {
			for face, attempt := range s.operation(operation) {
				s.write("file", "")
				_ = os.Symlink("../outside", filepath.Join(s.dir, "escape"))
				if got := attempt(); got != want {
					t.Errorf("%s\n%q on %s is %s, want %s", policy, operation, face, got, want)
				}
			}
		}
	}
}

func TestFacesShareProcesses(t *testing.T) {
	s := start(t, "")
	processes := envdv1connect.NewProcessClient(s.rpc(), s.url)
	pid := s.want("POST /process/start", `{"command":"sleep 300"}`, 200, `{}`)["pid"]
	listed, err := processes.List(t.Context(), &envdv1.ListRequest{})
	if err != nil || len(listed.GetProcesses()) != 1 || float64(listed.GetProcesses()[0].GetPid()) != pid {
		t.Errorf("envd lists %v, %v", listed, err)
	}
	stream, err := processes.Start(t.Context(), &envdv1.StartRequest{
		Process: &envdv1.ProcessConfig{Cmd: "/bin/sh"}, Pty: &envdv1.PTY{Size: &envdv1.PTY_Size{Cols: 70, Rows: 20}},
	})
	check(t, err)
	defer stream.Close()
	stream.Receive()
	session := s.want("GET /pty/sessions", "", 200, `{"sessions":[{"cols":70}]}`)["sessions"].([]any)[0].(object)
	terminal := s.attach(fmt.Sprint("session_id=", session["id"]))
	terminal.enter("echo $((6*7))")
	terminal.await("42")
}

func TestMalformedJSONIsRefusedOnEveryFace(t *testing.T) {
	s := start(t, "")
	s.write("file", "kept")
	s.header.Set("Content-Type", "application/json")
	const cutShort = `{"path":"file","source":"file","content_base64":"QUJD"`
	for _, route := range []string{"POST /upload", "POST /files/move", "POST /shell"} {
		s.want(route, cutShort, 400, `{"kind":"invalid_argument"}`)
	}
	for _, procedure := range []string{"/filesystem.Filesystem/Remove", abxv1connect.FileOpsServiceFilesDeleteProcedure} {
		s.want("POST "+procedure, cutShort, 400, `{"code":"invalid_argument"}`)
	}
	if content, err := os.ReadFile(filepath.Join(s.dir, "file")); string(content) != "kept" {
		t.Errorf("the file holds %q, %v", content, err)
	}
}
