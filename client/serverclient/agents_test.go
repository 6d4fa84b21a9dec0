//go:build linux

package serverclient_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/agents"
)

func TestAgentsTouchNothingWhileOff(t *testing.T) {
	b := newBed(t)
	b.session(agents.SessionParams{})
	store := filepath.Join(b.home, ".agent-sandbox/agents/agents.db")
	b.equal("the store's mode", must(os.Stat(store)).Mode(), 0o600)
	// A server that had the group on would resume from the store, and make a missing one at a call.
	b.restart(syscall.SIGTERM, "ABX_SERVER_POLICY=")
	b.refuses("a call", failure(b.AgentsSessionsList(t.Context(), nil)), contract.ErrEndpointDisabled)
	if maps, err := os.ReadFile(fmt.Sprint("/proc/", b.process.Process.Pid, "/maps")); err == nil && bytes.Contains(maps, []byte("agents.db")) {
		t.Error("the store is open")
	}
	lock := must(os.Open(store))
	defer lock.Close()
	check(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB))
	check(t, os.RemoveAll(filepath.Join(b.home, ".agent-sandbox")))
	b.refuses("a call", failure(b.AgentsSessionsCreate(t.Context(), nil)), contract.ErrEndpointDisabled)
	b.equal("the entries of the home", len(must(os.ReadDir(b.home))), 0)
}

func TestTurnsQueueAndACancelEndsOnlyTheRunningOne(t *testing.T) {
	b := newBed(t)
	id := b.session(agents.SessionParams{Input: agents.Text(slowCommand), Agent: agents.AgentParams{Instructions: new("Be brief.")}})
	for i := range 32 {
		check(t, b.post(id, fmt.Sprint("Queued ", i)))
	}
	b.refuses("one more", b.post(id, "Too many"), contract.ErrConcurrencyLimited)
	b.awaitSlowCommand()
	b.cancel(id)
	for event, err := range b.AgentsSessionsEventsStream(t.Context(), id, &agents.StreamParams{After: "0"}) {
		if check(t, err); event.Type == agents.TurnCancelled {
			b.none("the survivors", slices.DeleteFunc(b.survivors(), func(command string) bool { return !strings.Contains(command, "tail") }))
		}
	}
	b.equal("the turns", outcomes(b.turns(id)...), append([]string{"cancelled"}, slices.Repeat([]string{"completed"}, 32)...))
	items := must(b.AgentsSessionsItemsList(t.Context(), id, &agents.ListParams{Order: "asc", Limit: 100})).Data
	b.equal("the cancelled command", []any{items[0].Status, items[0].ExitCode}, []any{"failed", nil})
	// The instructions are repeated until a turn that had them completes.
	b.equal("the first and the last answer", []string{items[1].Content[0].Text, items[32].Content[0].Text}, []string{"Prompt 2: Be brief.\n\nQueued 0", "Prompt 33: Queued 31"})
	b.equal("the usage", must(b.AgentsSessionsGet(t.Context(), id)).Usage.TotalTokens, 32*110)
}

func TestOnlySoManyTurnsRunAtOnce(t *testing.T) {
	b := newBed(t, "ABX_AGENTS_MAX_CONCURRENT_TURNS=1")
	running := b.session(agents.SessionParams{Input: agents.Text(slowCommand)})
	b.awaitSlowCommand()
	waiting, dropped := b.session(agents.SessionParams{Input: agents.Text("Next")}), b.session(agents.SessionParams{Input: agents.Text("Never")})
	b.cancel(dropped)
	b.equal("a turn that was cancelled while queued", []any{outcomes(b.turns(dropped)...), b.turns(dropped)[0].StartedAt}, []any{[]string{"cancelled"}, nil})
	b.equal("the waiting turn", outcomes(must(b.AgentsSessionsTurnsList(t.Context(), waiting, nil)).Data...), []string{"queued"})
	must(b.AgentsSessionsDelete(t.Context(), running))
	b.equal("the waiting turn", outcomes(b.turns(waiting)...), []string{"completed"})
	b.none("the survivors of a deleted session", b.survivors())
}

func TestFailuresNameTheirCauseAndLeaveTheSessionUsable(t *testing.T) {
	b := newBed(t)
	id := b.session(agents.SessionParams{})
	for prompt, code := range map[string]string{
		"Fail `HTTP 401`": "authentication_error", "Fail `Too Many Requests`": "rate_limit_exceeded", "Fail `odd`": "internal_error", "Crash `ECONNREFUSED`": "connection_failed",
		"Fail `" + strings.Repeat("long ", 1000) + "overloaded`": "server_overloaded",
	} {
		turn, _ := b.run(id, prompt)
		if cause := prompt[len(prompt)-4 : len(prompt)-1]; turn.Error == nil || turn.Error.Code != code || !strings.Contains(turn.Error.Message, cause) || len([]rune(turn.Error.Message)) > 2000 {
			t.Errorf("%.40s gave %s", prompt, asJSON(turn.Error))
		}
	}
	_, said := b.run(id, "Still there?")
	b.equal("the answer", said, "Prompt 6: Still there?")
	if turn, _ := b.run(b.session(agents.SessionParams{Agent: agents.AgentParams{Runtime: "absent"}}), "Hello"); !strings.Contains(asJSON(turn.Error), `"sandbox_error","message":"no-such-agent: command not found`) {
		t.Errorf("a missing program gave %s", asJSON(turn.Error))
	}
	turn, _ := b.run(b.session(agents.SessionParams{Agent: agents.AgentParams{Model: new("unheard-of")}}), "Hello")
	b.equal("a model that the agent cannot take", outcomes(turn), []string{"failed invalid_request"})

	for _, limit := range []string{"TURN", "IDLE"} {
		b.restart(syscall.SIGTERM, "ABX_AGENTS_TURN_TIMEOUT=", "ABX_AGENTS_"+limit+"_TIMEOUT=1")
		if turn, _ := b.run(id, slowCommand); turn.Error == nil || turn.Error.Code != "request_timeout" || !strings.Contains(turn.Error.Message, limit) {
			t.Errorf("the %s limit gave %s", limit, asJSON(turn))
		}
		b.none("the survivors", b.survivors())
	}
}

func TestAStreamResumesAfterEveryEvent(t *testing.T) {
	b := newBed(t)
	id := b.session(agents.SessionParams{})
	for _, prompt := range []string{"Count `20`", "Delegate `echo a`", slowCommand} {
		check(t, b.post(id, prompt))
	}
	// The connection is cut after each event, while the turns run.
	var pieced []agents.Event
	for after, started := "0", 0; len(pieced) == 0 || started < 3 || pieced[len(pieced)-1].Type != agents.SessionIdle; {
		for event, err := range b.AgentsSessionsEventsStream(t.Context(), id, &agents.StreamParams{After: after}) {
			check(t, err)
			if pieced, after = append(pieced, *event), event.EventID; event.Type == agents.TurnInProgress && event.Turn.SubagentID == nil {
				if started++; started == 3 {
					b.awaitSlowCommand()
					b.cancel(id)
				}
			}
			break
		}
	}
	b.equal("the pieces", pieced, b.events(id, "0"))
	for i, event := range pieced {
		b.equal("an id", event.EventID, fmt.Sprintf("evt_%010d", i+1))
	}
	b.restart(syscall.SIGKILL)
	b.equal("the rest, after a restart", b.events(id, pieced[9].EventID), pieced[10:])
}

func TestABurstLosesNothingAndOldEventsAreReportedGone(t *testing.T) {
	b := newBed(t, "ABX_AGENTS_MAX_EVENTS=100")
	id := b.session(agents.SessionParams{})
	_, said := b.run(id, "Count `5000`")
	var want, streamed strings.Builder
	for i := range 5000 {
		fmt.Fprint(&want, i+1, " ")
	}
	for _, event := range b.events(id, "0") {
		if event.Type == agents.OutputTextDelta {
			streamed.WriteString(event.Delta)
		}
	}
	b.equal("the text, and its deltas", []string{said, streamed.String()}, []string{want.String(), want.String()})

	b.run(id, "Run `head -c 300000 /dev/zero | tr '\\0' x`")
	b.equal("the events that are kept", len(b.events(id, "0")), 100)
	b.refuses("a cursor that is too old", failure(collect(b.AgentsSessionsEventsStream(t.Context(), id, &agents.StreamParams{After: "1"}))), contract.ErrEventsExpired)
	items := must(b.AgentsSessionsItemsList(t.Context(), id, &agents.ListParams{Order: "asc"})).Data
	b.equal("the first turn's text", items[1].Content[0].Text, want.String())
	b.equal("the long output", items[2].Output, strings.Repeat("x", 256<<10)+"\n[cut: too long]")
}

func TestARestartFailsWhatWasRunningAndKeepsTheRest(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			b, ctx := newBed(t), t.Context()
			environment := must(b.AgentsEnvironmentsCreate(ctx, &agents.EnvironmentParams{Environment: agents.EnvironmentSpec{WorkspaceDirectory: b.workspace, Env: map[string]string{"GREETING": "hello"}}}))
			id := b.session(agents.SessionParams{Environment: agents.SessionEnvironment{ID: environment.ID}})
			b.run(id, "Run `echo kept >kept.txt`")
			keyed := &agents.InputParams{Input: agents.Text(slowCommand), IdempotencyKey: "k"}
			check(t, b.AgentsSessionsEventsCreate(ctx, id, keyed))
			check(t, b.post(id, "Queued"))
			var seen []agents.Event
			for event, err := range b.AgentsSessionsEventsStream(ctx, id, &agents.StreamParams{After: "0"}) {
				check(t, err)
				if seen = append(seen, *event); event.Delta == "early\n" {
					break
				}
			}
			b.awaitSlowCommand()

			b.restart(signal)
			b.equal("the events that were seen", b.events(id, "0")[:len(seen)], seen)
			b.none("the survivors", b.survivors())
			check(t, b.AgentsSessionsEventsCreate(ctx, id, keyed))
			b.equal("the turns", outcomes(b.turns(id)...), []string{"completed", "failed sandbox_error", "failed sandbox_error"})
			open := must(b.AgentsSessionsItemsList(ctx, id, nil)).Data[0]
			b.equal("the command that was running", []any{open.Status, open.Output}, []any{"failed", "early\n"})
			var content strings.Builder
			check(t, b.AgentsArtifactsContent(ctx, id, *must(b.AgentsArtifactsList(ctx, id, nil)).FirstID, &content))
			b.equal("the artifact", content.String(), "kept\n")
			_, said := b.run(id, "Again")
			b.equal("the answer", said, "Prompt 3: Again")
			b.run(id, "Run `echo $GREETING >greeting`")
			b.equal("the variable", string(must(os.ReadFile(filepath.Join(b.workspace, "greeting")))), "hello\n")
		})
	}
}

func TestAnAgentThatCannotResumeIsToldWhatWasSaid(t *testing.T) {
	b := newBed(t)
	id := b.session(agents.SessionParams{Agent: agents.AgentParams{Runtime: "Forgetful", Instructions: new("Be brief.")}})
	b.run(id, "Run `true`")
	_, said := b.run(id, "And now?")
	b.equal("the prompt", said, "Prompt 1: Be brief.\n\nThe conversation so far:\n\nUser: Run `true`\nYou: done\n\nThe user now says:\n\nAnd now?")
}

func TestOneKeyMakesOneTurnHoweverManyRace(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	ids := make([]string, 8)
	var racers sync.WaitGroup
	for i := range ids {
		racers.Go(func() {
			session := b.session(agents.SessionParams{IdempotencyKey: "k"})
			if err := b.AgentsSessionsEventsCreate(ctx, session, &agents.InputParams{Input: agents.Text("Once"), IdempotencyKey: "k"}); err != nil {
				t.Error(err)
			}
			ids[i] = session + " " + must(b.AgentsResponsesCreate(ctx, &agents.ResponseParams{Model: "scripted", Input: agents.Text("Once"), IdempotencyKey: "k"})).ID
		})
	}
	racers.Wait()
	b.equal("the sessions and responses", len(slices.Compact(ids)), 1)
	b.equal("the turns", outcomes(b.turns(strings.Fields(ids[0])[0])...), []string{"completed"})
	b.refuses("another body", failure(b.AgentsResponsesCreate(ctx, &agents.ResponseParams{Model: "scripted", Input: agents.Text("Twice"), IdempotencyKey: "k"})), contract.ErrIdempotencyMismatch)
}

func TestArtifactsAreWhatATurnChanged(t *testing.T) {
	b, ctx := newBed(t, "ABX_AGENTS_MAX_ARTIFACT_BYTES=100"), t.Context()
	for _, name := range []string{"untouched", "edited", "moved"} {
		check(t, os.WriteFile(filepath.Join(b.workspace, name), []byte("old"), 0o644))
	}
	id := b.session(agents.SessionParams{})
	b.run(id, "Run `mkdir .git node_modules 'a dir'; echo >.git/x; echo >node_modules/x; echo new >'a dir/é'; echo >>edited; mv moved there; "+
		"touch -d 2001-01-01 backdated; ln -s untouched link; mkfifo pipe; head -c 101 /dev/zero >large`")
	paths := func() (all []string) {
		for _, artifact := range must(b.AgentsArtifactsList(ctx, id, &agents.ArtifactListParams{ListParams: agents.ListParams{Order: "asc"}})).Data {
			all = append(all, strings.TrimPrefix(artifact.Path, "/workspace/"))
		}
		return all
	}
	b.equal("the artifacts", paths(), []string{"a dir/é", "backdated", "edited", "there"})
	b.run(id, "Run `cat edited`")
	b.equal("the artifacts after a turn that only read", len(paths()), 4)
	must(b.AgentsSessionsDelete(ctx, id))
	b.none("the copies of a deleted session", must(filepath.Glob(b.home+"/.agent-sandbox/agents/blobs/*")))
}

func TestResponsesStreamWhileTheyRun(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	b.restart(syscall.SIGTERM, "ABX_AGENTS_RESPONSES_WORKSPACE="+b.workspace)
	var events []agents.ResponseEvent
	for event, err := range b.AgentsResponsesCreateStream(ctx, &agents.ResponseParams{Model: "scripted", Input: agents.Text(slowCommand)}) {
		check(t, err)
		if events = append(events, *event); event.Type == agents.ResponseItemAdded {
			b.awaitSlowCommand()
			b.equal("the status", must(b.AgentsResponsesCancel(ctx, events[0].Response.ID)).Status, "cancelled")
			b.none("the survivors", b.survivors())
		}
	}
	id := events[0].Response.ID
	b.equal("the last event", events[len(events)-1].Type, agents.ResponseIncomplete)
	b.restart(syscall.SIGKILL)
	for i := range events {
		b.equal("the rest", must(collect(b.AgentsResponsesGetStream(ctx, id, &agents.ResponseStreamParams{StartingAfter: &i}))), append([]agents.ResponseEvent(nil), events[i+1:]...))
	}
	b.equal("the sessions in sight", len(must(b.AgentsSessionsList(ctx, nil)).Data), 0)
	b.refuses("compacting", failure(b.AgentsResponsesCompact(ctx, &agents.CompactParams{PreviousResponseID: id})), contract.ErrCompactUnsupported)

	socket := must(b.AgentsResponsesConnect(ctx))
	defer socket.Close()
	check(t, socket.Send(&agents.ResponseParams{Model: "scripted"}))
	if refusal := contract.AsError(failure(socket.Receive())); refusal.Kind != contract.ErrInvalidArgument || refusal.Param != "input" {
		t.Errorf("no input gave %v", refusal)
	}
	check(t, socket.Send(&agents.ResponseParams{Model: "scripted", Input: agents.Text("Go on"), PreviousResponseID: id}))
	for event := must(socket.Receive()); ; event = must(socket.Receive()) {
		if event.Type == agents.ResponseCompleted {
			b.equal("the answer", event.Response.OutputText(), "Prompt 2: Go on")
			break
		}
	}
}

func TestThePolicyHoldsOnEveryRoute(t *testing.T) {
	b, ctx := newBed(t, "ABX_AGENTS_LOCK_DEFINITIONS=1", "ABX_SERVER_TOKEN=anns-token", `ABX_SERVER_POLICY={"groups": ["agents"], "endpoints": {
		"group:agents": {"paths": {"deny": ["**/*.pem"]}}, "agents_responses_create": {"enabled": false}}}`), t.Context()
	b.refuses("saving an agent", failure(b.AgentsDefinitionsCreate(ctx, &agents.AgentParams{Model: new("m")})), contract.ErrAgentsLocked)
	b.refuses("a workspace outside", failure(b.AgentsSessionsCreate(ctx, &agents.SessionParams{Environment: agents.SessionEnvironment{WorkspaceDirectory: t.TempDir()}})), contract.ErrPathNotAllowed)
	b.refuses("a wrong token", failure(b.as("other").AgentsModelsList(ctx)), contract.ErrUnauthorized)
	socket := must(b.AgentsResponsesConnect(ctx))
	defer socket.Close()
	check(t, socket.Send(&agents.ResponseParams{Model: "scripted", Input: agents.Text("Hello")}))
	b.refuses("a response over the socket", failure(socket.Receive()), contract.ErrEndpointDisabled)

	environment := must(b.AgentsEnvironmentsCreate(ctx, &agents.EnvironmentParams{Environment: agents.EnvironmentSpec{WorkspaceDirectory: b.workspace}})).ID
	id := b.session(agents.SessionParams{})
	b.run(id, "Run `echo >key.pem; echo >plain; mkdir real; ln -s real link`")
	b.equal("the artifacts", len(must(b.AgentsArtifactsList(ctx, id, nil)).Data), 1)
	b.equal("the files", len(must(b.AgentsEnvironmentFilesList(ctx, environment, nil)).Data), 1)
	for path, kind := range map[string]contract.ErrorKind{
		"new.pem": contract.ErrPathDenied, "link/a": contract.ErrWorkspacePathRefused, "../a": contract.ErrWorkspacePathRefused, "/tmp/a": contract.ErrWorkspacePathRefused,
		"sub/Agents.MD": contract.ErrWorkspacePathRefused, "/workspace": contract.ErrWorkspacePathRefused, "real": contract.ErrWorkspaceFileExists, "plain/a": contract.ErrWorkspaceFileExists,
	} {
		b.refuses(path, failure(b.AgentsEnvironmentFilesCreate(ctx, environment, &agents.FileParams{Type: "inline", Path: path, Data: []byte("x")})), kind)
	}
}

func TestANewPolicyHoldsForOldSessions(t *testing.T) {
	b, ctx := newBed(t, "ABX_SERVER_TOKEN=anns-token", `ABX_SERVER_POLICY={"groups": ["agents"]}`), t.Context()
	with := func(rules string) {
		b.restart(syscall.SIGTERM, `ABX_SERVER_POLICY={"groups": ["agents"], "endpoints": {`+rules+`}}`)
	}
	id := b.session(agents.SessionParams{})
	b.run(id, "Run `echo >key.pem`")
	artifact := *must(b.AgentsArtifactsList(ctx, id, nil)).FirstID

	with(fmt.Sprintf(`"agents_artifacts_content": {"paths": {"deny": ["*.pem"], "allow": [%q]}}`, b.workspace+"/out"))
	b.refuses("a copy that is denied now", b.AgentsArtifactsContent(ctx, id, artifact, io.Discard), contract.ErrPathDenied)
	b.run(id, "Run `mkdir out; echo >out/allowed; echo >outside`")
	made := must(b.AgentsArtifactsList(ctx, id, nil)).Data
	b.equal("the artifacts, and the newest", []any{len(made), made[0].Path}, []any{2, "/workspace/out/allowed"})

	with(fmt.Sprintf(`"group:agents": {"paths": {"allow": [%q]}}`, b.workspace+"/out"))
	b.refuses("a turn where none may run now", b.post(id, "Hello"), contract.ErrPathNotAllowed)
}

func TestAWorkspaceDoesNotHideAPathThatIsRefused(t *testing.T) {
	b := newBed(t)
	spec := agents.EnvironmentSpec{WorkspaceDirectory: b.workspace + "/.git/hooks"}
	environment := must(b.AgentsEnvironmentsCreate(t.Context(), &agents.EnvironmentParams{Environment: spec})).ID
	spec.Files = []agents.FileParams{{Type: "inline", Path: "pre-commit", Data: []byte("x")}}
	b.refuses("an environment's file", failure(b.AgentsEnvironmentsCreate(t.Context(), &agents.EnvironmentParams{Environment: spec})), contract.ErrWorkspacePathRefused)
	b.refuses("a later file", failure(b.AgentsEnvironmentFilesCreate(t.Context(), environment, &spec.Files[0])), contract.ErrWorkspacePathRefused)
	b.equal("the entries of the workspace", len(must(os.ReadDir(b.workspace))), 0)
}

func TestAResponseThatIsNotStoredDoesNotOutlastTheServer(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	socket := must(b.AgentsResponsesConnect(ctx))
	defer socket.Close()
	check(t, socket.Send(&agents.ResponseParams{Model: "scripted", Input: agents.Text("Hello"), Store: new(false)}))
	id := must(socket.Receive()).Response.ID
	kept := must(b.AgentsResponsesCreate(ctx, &agents.ResponseParams{Model: "scripted", Input: agents.Text("Hello")})).ID
	b.restart(syscall.SIGKILL)
	b.refuses("fetching it", failure(b.AgentsResponsesGet(ctx, id)), contract.ErrObjectNotFound)
	b.equal("the stored one", must(b.AgentsResponsesGet(ctx, kept)).Status, "completed")
}

func TestOversizedRequestsAndMissingIDsAreRefused(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	b.refuses("much metadata", failure(b.AgentsSessionsCreate(ctx, &agents.SessionParams{Metadata: map[string]string{"k": strings.Repeat("v", 64<<10)}})), contract.ErrInvalidArgument)
	many := append(agents.Text("Hello"), make([]agents.Message, 10_000)...)
	b.refuses("many messages", failure(b.AgentsResponsesCreate(ctx, &agents.ResponseParams{Model: "scripted", Input: many})), contract.ErrInvalidArgument)
	id := b.session(agents.SessionParams{Metadata: map[string]string{"k": strings.Repeat("v", 64<<10-1)}})
	for _, none := range []string{"", ".", ".."} {
		b.refuses("the id "+none, failure(b.AgentsArtifactsDelete(ctx, id, none)), contract.ErrInvalidArgument)
	}
}

func TestSettingsAndTheStoreAreChecked(t *testing.T) {
	b, ctx := newBed(t), t.Context()
	b.session(agents.SessionParams{})
	runtimes := must(b.AgentsRuntimesList(ctx)).Data
	scripted := runtimes[slices.IndexFunc(runtimes, func(r agents.Runtime) bool { return r.Default })]
	b.equal("the default runtime", []any{scripted.ID, scripted.Installed, scripted.Version}, []any{"scripted", true, "1.2.3"})
	says := func(want string) {
		t.Helper()
		if err := failure(b.AgentsSessionsList(ctx, nil)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	first := b.process
	b.start()
	says("another server is using it")
	check(t, first.Process.Signal(syscall.SIGTERM))
	_ = first.Wait()
	b.equal("the sessions, once the store is free", len(must(b.AgentsSessionsList(ctx, nil)).Data), 1)
	b.restart(syscall.SIGTERM, "ABX_AGENTS_PERSIST= Off\r")
	b.equal("the sessions without the store", len(must(b.AgentsSessionsList(ctx, nil)).Data), 0)
	b.restart(syscall.SIGTERM, "ABX_AGENTS_MAX_VAULTS=many")
	says(`ABX_AGENTS_MAX_VAULTS: "many" is not a whole number`)
}
