package envd_test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func TestStartInBothCodecs(t *testing.T) {
	for _, options := range [][]connect.ClientOption{nil, {connect.WithProtoJSON()}} {
		f := serve(t, "", options...)
		got := f.start(script("", `head -c 3000000 /dev/zero; printf '\377%s' "$COLOR $PWD" >&2; exit 3`)).finish()
		if got.err != nil || got.stdout.String() != strings.Repeat("\x00", 3000000) || got.stderr.String() != "\xffred "+f.dir || got.gaps != 0 {
			t.Errorf("got %d bytes, %q, %d missing, %v", got.stdout.Len(), &got.stderr, got.gaps, got.err)
		}
		if end := got.end; end.GetExitCode() != 3 || !end.GetExited() || end.GetError() != "exit status 3" || end.GetOffset() != got.offset {
			t.Errorf("the end is %v", end)
		}
	}
}

func TestWhatE2BsClientSeesOnTheWire(t *testing.T) {
	f := serve(t, "")
	request := `{"process":{"cmd":"/bin/sh","args":["-c","printf hi"]},"stdin":false,"unknown":1}`
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...)
	got := f.http("POST", "/process.Process/Start", string(frame), "Content-Type", "application/connect+json", "Keepalive-Ping-Interval", "0")
	got.body = strings.ReplaceAll(got.body, " ", "")
	f.expect(got, 200, `{"event":{"data":{"stdout":"aGk="}}}`)
	f.expect(got, 200, `{"event":{"end":{"exited":true,"status":"exitstatus0","offset":"2"}}}`+"\x02\x00\x00\x00\x02{}")

	stat := func(headers ...string) response {
		return f.http("POST", "/filesystem.Filesystem/Stat", `{"path":"missing"}`, append(headers, "Content-Type", "application/json")...)
	}
	f.expect(stat(), 404, `"not_found"`)
	f.expect(stat("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("nosuchuser:"))), 401, "nosuchuser")
	f.header = nil
	f.expect(stat(), 401, `"unauthenticated"`)
}

func TestProgramsThatCannotStart(t *testing.T) {
	f := serve(t, "")
	missing := &envdv1.StartRequest{Process: &envdv1.ProcessConfig{Cmd: "nosuchprog"}}
	if got := f.start(missing).finish(); got.end.GetExitCode() != 127 || !strings.Contains(got.stderr.String(), "nosuchprog") {
		t.Errorf("without a name: %v, %q, %v", got.end, &got.stderr, got.err)
	}
	missing.CommandId = "named"
	expectKind(t, "with a name", f.start(missing).err, contract.ErrProgramNotFound)
	lost := script("", "pwd")
	lost.Process.Cwd = new("gone")
	expectKind(t, "a missing cwd", f.start(lost).err, contract.ErrInvalidArgument)
	expectKind(t, "a bad name", f.start(script("a b", "true")).err, contract.ErrInvalidArgument)
	expectKind(t, "no process", f.start(&envdv1.StartRequest{}).err, contract.ErrProcessInvalid)
}

func TestOwnerResumesWhereOnlyShellIsOn(t *testing.T) {
	f := serve(t, `"process_*": {enabled: false}, shell: {limits: {max_concurrency: 1}}`)
	request := script("job", `echo ran >>count; head -c 2000000 /dev/zero; exit 7`)
	f.start(request).await("\x00").cut()
	got := f.start(request) // as if the first reply was lost
	expectKind(t, "another command meanwhile", f.start(script("", "true")).err, contract.ErrConcurrencyLimited)
	for total := 0; ; got = f.connect(&envdv1.ConnectRequest{Process: byID("job"), Offset: &got.offset, Owner: true}) {
		got.until(func() bool { return got.stdout.Len() > 0 || got.end != nil })
		check(t, got.err)
		check(t, second(f.processes.Acknowledge(t.Context(), &envdv1.AcknowledgeRequest{Process: byID("job"), Offset: got.offset})))
		got.cut()
		if total += got.stdout.Len(); got.end != nil {
			if count, _ := os.ReadFile(f.dir + "/count"); total != 2000000 || got.end.GetExitCode() != 7 || string(count) != "ran\n" {
				t.Errorf("got %d bytes and %v from %q", total, got.end, count)
			}
			break
		}
	}
	expectKind(t, "following it", f.connect(&envdv1.ConnectRequest{Process: byID("job")}).err, contract.ErrEndpointDisabled)
	request = script("background", "true")
	request.Detached = true
	testbed.Eventually(t, "a detached start is refused", func() bool { return connect.CodeOf(f.start(request).err) == connect.CodeUnimplemented })
}

func TestDetachedCommand(t *testing.T) {
	f := serve(t, "")
	request := script("job", `head -c 1000000 /dev/zero`)
	request.Detached, request.Tag = true, new("tag")
	if got := f.start(request).finish(); got.start.GetCommandId() != "job" || got.end != nil || got.err != nil {
		t.Fatalf("got %v, %v, %v", got.start, got.end, got.err)
	}
	<-f.engine.Known("job").Done()
	running, err := f.processes.List(t.Context(), &envdv1.ListRequest{})
	all, allErr := f.processes.List(t.Context(), &envdv1.ListRequest{IncludeFinished: true})
	check(t, err, allErr)
	info := all.GetProcesses()[0]
	if len(running.GetProcesses()) != 0 || info.GetTag() != "tag" || info.GetEndOffset() != 1000000 || !info.GetEnd().GetExited() {
		t.Errorf("the lists are %v and %v", running, all)
	}
	if got := f.connect(&envdv1.ConnectRequest{Process: byID("job"), Offset: new(uint64)}).finish(); got.gaps != info.GetFirstOffset() || got.stdout.Len() != 256<<10 {
		t.Errorf("from the start: %d bytes after a gap of %d", got.stdout.Len(), got.gaps)
	}
	if got := f.connect(&envdv1.ConnectRequest{Process: byPID(info.GetPid())}).finish(); got.stdout.Len() != 0 || !got.end.GetExited() {
		t.Errorf("from the end: %d bytes and %v", got.stdout.Len(), got.end)
	}
}

func TestPlainClientComesBackAndMissesNothing(t *testing.T) {
	f := serve(t, "")
	request := script("", `cat; head -c 20000000 /dev/zero`)
	request.Stdin = nil
	first := f.start(request)
	first.cut()
	pid := byPID(first.start.GetPid())
	testbed.Eventually(t, "the cut is noticed", func() bool { return !f.engine.List()[0].Held() })
	got := f.connect(&envdv1.ConnectRequest{Process: pid})
	check(t,
		second(f.processes.SendInput(t.Context(), &envdv1.SendInputRequest{Process: pid, Input: stdin("ab")})),
		second(f.processes.SendInput(t.Context(), &envdv1.SendInputRequest{Process: pid, Input: stdin("bc"), Offset: new(uint64(1))})),
		second(f.processes.CloseStdin(t.Context(), &envdv1.CloseStdinRequest{Process: pid})))
	if got.finish(); got.err != nil || got.stdout.Len() != 20000003 || !strings.HasPrefix(got.stdout.String(), "abc\x00") {
		t.Errorf("got %d bytes, %v", got.stdout.Len(), got.err)
	}
	expectKind(t, "late input", second(f.processes.SendInput(t.Context(), &envdv1.SendInputRequest{Process: pid, Input: stdin("d")})), contract.ErrProcessNotFound)
}

func TestTerminalOverAHeldStream(t *testing.T) {
	f := serve(t, "")
	request := script("term", `stty -echo; stty size; read line; stty size; echo "$line"; sleep 600`)
	request.Pty = &envdv1.PTY{Size: &envdv1.PTY_Size{Cols: 100, Rows: 30}}
	got := f.start(request).await("30 100")
	check(t, second(f.processes.Update(t.Context(), &envdv1.UpdateRequest{Process: byID("term"), Pty: &envdv1.PTY{Size: &envdv1.PTY_Size{Cols: 120, Rows: 40}}})))
	expectKind(t, "stdin", second(f.processes.SendInput(t.Context(), &envdv1.SendInputRequest{Process: byID("term"), Input: stdin("x")})), contract.ErrConflict)
	input, err := f.processes.StreamInput(t.Context())
	check(t, err)
	check(t, input.Send(&envdv1.StreamInputRequest{Event: &envdv1.StreamInputRequest_Start{Start: &envdv1.StreamInputRequest_StartEvent{Process: byID("term")}}}))
	for _, keys := range []string{"ty", "ped\n"} {
		data := &envdv1.StreamInputRequest_DataEvent{Input: &envdv1.ProcessInput{Input: &envdv1.ProcessInput_Pty{Pty: []byte(keys)}}}
		check(t, input.Send(&envdv1.StreamInputRequest{Event: &envdv1.StreamInputRequest_Data{Data: data}}))
	}
	got.await("40 120\r\ntyped\r\n")
	check(t, second(input.CloseAndReceive()))
	check(t, second(f.processes.SendSignal(t.Context(), &envdv1.SendSignalRequest{Process: byID("term"), Signal: envdv1.Signal_SIGNAL_SIGKILL})))
	if end := got.finish().end; end.GetExitCode() != -1 || end.GetStatus() != "signal: killed" || end.GetReason() != envdv1.EndReason_END_REASON_KILLED {
		t.Errorf("the end is %v, %v", end, got.err)
	}
}

func TestKeepaliveAndSignals(t *testing.T) {
	t.Parallel()
	f := serve(t, `process_signal: {params: {allowed_signals: [2]}}`)
	f.header.Set("Keepalive-Ping-Interval", "1")
	got := f.start(&envdv1.StartRequest{Process: &envdv1.ProcessConfig{Cmd: "cat"}})
	got.until(func() bool { return got.keepalives > 0 })
	signal := func(request *envdv1.SendSignalRequest) error {
		request.Process = byPID(got.start.GetPid())
		return second(f.processes.SendSignal(t.Context(), request))
	}
	expectKind(t, "no signal", signal(&envdv1.SendSignalRequest{}), contract.ErrNotSupported)
	expectKind(t, "SIGKILL", signal(&envdv1.SendSignalRequest{Number: 9}), contract.ErrSignalNotAllowed)
	check(t, signal(&envdv1.SendSignalRequest{Number: 2}))
	check(t, second(f.processes.CloseStdin(t.Context(), &envdv1.CloseStdinRequest{Process: byPID(got.start.GetPid())})))
	if got.finish(); got.end == nil {
		t.Error(got.err)
	}
}

func TestDeadlineIsTheLifetime(t *testing.T) {
	for _, rules := range []string{"", "shell: {limits: {timeout_seconds: 0.05}}"} {
		f := serve(t, rules)
		if rules == "" {
			f.header.Set("Connect-Timeout-Ms", "500")
		}
		if got := f.start(script("", "sleep 600")).finish(); connect.CodeOf(got.err) != connect.CodeDeadlineExceeded {
			t.Errorf("without a name: %v, %v", got.end, got.err)
		}
		// On a loaded machine the deadline can pass before the request is read.
		got := f.start(script("named", "sleep 600")).finish()
		if got.end.GetReason() != envdv1.EndReason_END_REASON_TIMEOUT && (got.start != nil || connect.CodeOf(got.err) != connect.CodeDeadlineExceeded) {
			t.Errorf("with a name: %v, %v", got.end, got.err)
		}
	}
}

func TestCutOutputIsNeverASuccess(t *testing.T) {
	f := serve(t, "shell: {limits: {max_output_bytes: 5}}")
	for source, cut := range map[string]bool{"printf 12345": false, "printf 123456": true, "printf 12345; yes": true} {
		got := f.start(script("", source)).finish()
		if got.stdout.String() != "12345" || (got.end.GetReason() == envdv1.EndReason_END_REASON_OUTPUT_LIMIT) != cut || (got.end.GetExitCode() != 0) != cut {
			t.Errorf("%s gave %.20q and %v", source, &got.stdout, got.end)
		}
	}
}

func TestCommandRules(t *testing.T) {
	f := serve(t, `shell: {params: {allow_commands: ["echo *"]}}, process_start: {params: {deny_commands: ["echo *"]}}, pty_create_session: {params: {shells: [/bin/bash]}}`)
	echo := &envdv1.StartRequest{Process: &envdv1.ProcessConfig{Cmd: "echo", Args: []string{"hi"}}}
	if got := f.start(echo).finish(); got.stdout.String() != "hi\n" {
		t.Errorf("got %q, %v", &got.stdout, got.err)
	}
	expectKind(t, "another command", f.start(script("", "true")).err, contract.ErrCommandNotAllowed)
	echo.Detached = true
	expectKind(t, "in the background", f.start(echo).err, contract.ErrCommandNotAllowed)
	echo.Detached, echo.Pty = false, &envdv1.PTY{}
	expectKind(t, "on a terminal", f.start(echo).err, contract.ErrShellNotAllowed)
}

func TestEnvsAndMetrics(t *testing.T) {
	f := serve(t, "")
	got := f.http("GET", "/envs", "")
	if f.expect(got, 200, `"COLOR":"red"`); strings.Contains(got.body, "hidden") {
		t.Errorf("a key is shown: %s", got.body)
	}
	got = f.http("GET", "/metrics", "")
	for _, name := range []string{"ts", "cpu_count", "mem_total", "mem_used", "disk_total"} {
		if f.expect(got, 200, fmt.Sprintf("%q:", name)); strings.Contains(got.body, fmt.Sprintf("%q:0", name)) {
			t.Errorf("%s is zero in %s", name, got.body)
		}
	}
	f.header = nil
	f.expect(f.http("GET", "/envs", ""), 401, "unauthorized")
	if got := f.http("OPTIONS", "/envs", "", "Origin", "https://app.example"); got.status != 204 || got.header.Get("Access-Control-Allow-Origin") != "*" {
		t.Errorf("a preflight gave %+v", got)
	}
}
