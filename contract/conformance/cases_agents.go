package conformance

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

// The prompts suit a real model, and the scripted agent of this repository's tests.
const (
	runPrompt      = "Run `echo probe-$((6*7)) | tee out.txt` in your shell, and then say done."
	delegatePrompt = "Delegate `echo helper` to a subagent, wait for it, and then say done."
	quietPrompt    = "Say hello, and use no tool."
	slowPrompt     = "Run `sleep 100` in your shell, and wait for it."
)

func agentID(prefix string) matcher { return like("^" + prefix + "[0-9a-f]{24}$") }

var (
	localLabel = object{"local": true, "compute": like("^(local_process|local_state|none)$"), "differences": each(text)}
	usageShape = object{
		"input_tokens": integer, "output_tokens": integer, "total_tokens": integer,
		"input_tokens_details": object{"cached_tokens": integer}, "output_tokens_details": object{"reasoning_tokens": integer},
	}
	sessionShape = object{
		"id": agentID("agsess_"), "object": "agent.session", "created_at": integer, "last_active_at": integer, "error": nil,
		"required_actions": list{}, "vault_ids": each(text), "metadata": values(text), "x_agent_sandbox": localLabel,
		"agent":       object{"id": text, "model": text, "tools": each(object{}), "multi_agent": object{"enabled": false}, "service_tier": "default"},
		"environment": object{"type": "self_hosted", "id": text, "workspace_directory": like("^/"), "remote_url": ""},
	}
	commandShape = object{
		"id": agentID("item_"), "type": "command_execution", "turn_id": agentID("turn_"), "command": containing("tee out.txt"),
		"status": "completed", "output": containing("probe-42"), "exit_code": orNull(0), "cwd": orNull(text), "duration_ms": orNull(integer),
	}
	answerShape = object{
		"type": "message", "role": "assistant", "status": "completed", "phase": "final_answer", "content": list{object{"type": "output_text", "text": like(".")}},
	}
)

func merged(base, more object) object {
	all := maps.Clone(base)
	maps.Copy(all, more)
	return all
}

func pageOf(data any) object {
	return object{"object": "list", "data": data, "first_id": orNull(text), "last_id": orNull(text), "has_more": boolean}
}

func gone(id any, kind string) object { return object{"id": id, "object": kind, "deleted": true} }

// rejects checks an error of the agents group.
func (r *reply) rejects(status int, code, param any) {
	kind := map[int]string{http.StatusNotFound: "not_found_error"}[status]
	if kind == "" {
		kind = "invalid_request_error"
	}
	r.is(status, object{"error": object{"message": like("."), "type": kind, "code": code, "param": param}})
	r.expect(r.what+": headers", object{"local": r.response.Header.Get("X-Agent-Sandbox-Local"), "retry": r.response.Header.Get("X-Should-Retry")},
		object{"local": "1", "retry": "false"})
}

func (r *reply) lacks() { r.rejects(http.StatusNotFound, "resource_not_found", anything) }

// made creates an object, and removes it when the case ends. name is the id's in the path of the deletion.
func (p *probe) made(kind, name string, args, want object) (id string) {
	p.need("agents_" + kind + "_delete")
	id = member[string](p.call("agents_"+kind+"_create", args).ok(want), "id")
	p.cleanup(func() { p.call("agents_"+kind+"_delete", object{name: id, "vault_id": args["vault_id"]}) }) // the case may have done so
	return id
}

func (p *probe) session(args object) string { return p.made("sessions", "id", args, sessionShape) }

func (p *probe) needAgent() {
	if p.Agent == "" {
		p.skip("no agent was named to give turns to")
	}
}

// agentSession makes a session of the target's agent, in the case's directory.
func (p *probe) agentSession() string {
	p.needAgent()
	return p.session(object{"agent": object{"model": p.Agent}, "environment": object{"type": "self_hosted", "workspace_directory": p.dir()}})
}

func (p *probe) post(args object) {
	if got := p.call("agents_sessions_events_create", args).has(http.StatusAccepted, ""); len(got.body) > 0 {
		p.fail("%s: got the body %s, want none", got.what, excerpt(got.body))
	}
}

// turn runs a turn, and returns its events.
func (p *probe) turn(session, prompt string) list {
	next := p.events("agents_sessions_events_stream", object{"id": session})
	p.post(object{"id": session, "input": prompt})
	events := drain(next)
	p.expect("the turn's events", events, some(event("agent.session.turn.completed", object{"turn": object{"status": "completed", "subagent_id": nil}})))
	return events
}

// ran returns a session and its one turn, which wrote out.txt.
func (p *probe) ran() (ids object) {
	session := p.agentSession()
	return object{"id": session, "turn_id": member[string](p.turn(session, runPrompt)[1], "data", "turn_id")}
}

func (p *probe) artifact() (ids object) {
	session := p.ran()["id"]
	listed := p.call("agents_artifacts_list", object{"id": session}).ok(pageOf(list{object{"path": "/workspace/out.txt"}}))
	return object{"id": session, "artifact_id": member[string](listed, "first_id")}
}

// delegated returns a session, its subagent and that one's turn.
func (p *probe) delegated() (ids object) {
	session := p.agentSession()
	p.turn(session, delegatePrompt)
	ids = object{"id": session, "subagent_id": member[string](p.call("agents_subagents_list", object{"id": session}).ok(pageOf(anything)), "first_id")}
	if ids["subagent_id"] == "" {
		p.skip("the agent started no subagent")
	}
	ids["turn_id"] = member[string](p.call("agents_subagents_turns_list", ids).ok(pageOf(some(object{}))), "first_id")
	return ids
}

// unknownInSession is a case that needs no agent: the last id of the path is unknown.
func unknownInSession(id string) testCase {
	return testCase{id + "/unknown-id-is-404", Base, func(p *probe) {
		p.call(id, object{"id": p.session(nil), "turn_id": p.id, "artifact_id": p.id, "subagent_id": p.id}).lacks()
	}}
}

func emptyInSession(id string) testCase {
	return testCase{id + "/starts-empty", Base, func(p *probe) {
		p.call(id, object{"id": p.session(nil)}).ok(object{"object": "list", "data": list{}, "first_id": nil, "last_id": nil, "has_more": false})
		p.call(id, object{"id": p.id}).lacks()
	}}
}

var agentSessionCases = []testCase{
	{"agents_sessions_create/has-its-shape", Base, func(p *probe) {
		p.made("sessions", "id", object{"agent": object{"name": "helper", "instructions": "Be brief."}, "metadata": object{"n": 1, "ok": true}}, merged(sessionShape, object{
			"status": "idle", "metadata": object{"n": "1", "ok": "true"}, "agent": object{"id": "helper", "instructions": "Be brief."}, "environment": object{"id": "env_agent_sandbox"},
		}))
	}},
	{"agents_sessions_create/names-what-it-refuses", Full, func(p *probe) {
		for param, args := range map[string]object{
			"later":                           {"later": 1},
			"agent.tools[0].type":             {"agent": object{"tools": list{object{"type": "function", "name": "f"}}}},
			"agent.service_tier":              {"agent": object{"service_tier": "priority"}},
			"environment.type":                {"environment": object{"type": "openai_hosted"}},
			"environment.workspace_directory": {"environment": object{"type": "self_hosted", "workspace_directory": "/etc"}},
			"input[0].content[0].type":        {"input": list{object{"role": "user", "content": list{object{"type": "input_image", "image_url": "x"}}}}},
		} {
			p.call("agents_sessions_create", args).rejects(400, "invalid_request", param)
		}
		p.call("agents_sessions_create", object{"agent": object{"runtime": p.id}}).rejects(404, "agents.not_implemented_locally", anything)
	}},
	{"agents_sessions_create/streams-its-turn", Full, func(p *probe) {
		p.needAgent()
		next := p.events("agents_sessions_create", object{"agent": object{"model": p.Agent}, "environment": object{"workspace_directory": p.dir()}, "input": quietPrompt, "stream": true})
		first := next()
		p.cleanup(func() { p.call("agents_sessions_delete", object{"id": member[string](first, "data", "session", "id")}) })
		p.expect("the first event", first, event("agent.session.created", object{"session": sessionShape}))
		p.expect("the later events", drain(next), some(event("agent.session.turn.item.done", object{"item": answerShape})))
	}},
	{"agents_sessions_list/pages-in-order-of-creation", Full, func(p *probe) {
		mine := object{"agent": object{"name": p.id}}
		a, b, c := p.session(mine), p.session(mine), p.session(mine)
		p.session(nil)
		p.call("agents_sessions_list", object{"agent_id": p.id, "limit": 2}).
			ok(object{"data": list{object{"id": c}, object{"id": b}}, "first_id": c, "last_id": b, "has_more": true})
		p.call("agents_sessions_list", object{"agent_id": p.id, "after": b}).ok(object{"data": list{object{"id": a}}, "has_more": false})
		p.call("agents_sessions_list", object{"agent_id": p.id, "order": "asc", "after": b}).ok(object{"data": list{object{"id": c}}})
	}},
	{"agents_sessions_list/refuses-bad-paging", Base, func(p *probe) {
		p.call("agents_sessions_list", object{"limit": 0}).rejects(400, "invalid_request", "limit")
		p.call("agents_sessions_list", object{"limit": 101}).rejects(400, "invalid_request", "limit")
		p.call("agents_sessions_list", object{"order": "up"}).rejects(400, "invalid_request", "order")
		p.call("agents_sessions_list", object{"after": p.id}).rejects(404, "agents.cursor_not_found", anything)
	}},
	{"agents_sessions_get/finds-it", Base, func(p *probe) {
		id := p.session(nil)
		p.call("agents_sessions_get", object{"id": id}).ok(merged(sessionShape, object{"id": id}))
		p.call("agents_sessions_get", object{"id": p.id}).lacks()
	}},
	{"agents_sessions_update/replaces-metadata", Base, func(p *probe) {
		id := p.session(object{"metadata": object{"a": "1"}})
		p.call("agents_sessions_update", object{"id": id, "metadata": object{"b": "2"}}).ok(object{"metadata": object{"a": absent, "b": "2"}})
		p.call("agents_sessions_update", object{"id": id}).ok(object{"metadata": object{"b": "2"}})
		p.call("agents_sessions_update", object{"id": id, "agent": object{"model": "m"}}).rejects(400, "invalid_request", "agent")
	}},
	{"agents_sessions_delete/ends-its-stream", Base, func(p *probe) {
		id := p.session(nil)
		next := p.events("agents_sessions_events_stream", object{"id": id})
		p.call("agents_sessions_delete", object{"id": id}).ok(gone(id, "agent.session.deleted"))
		p.expect("the stream", drain(next), list{})
		p.call("agents_sessions_get", object{"id": id}).lacks()
	}},
	{"agents_sessions_events_create/takes-no-tool-result", Base, func(p *probe) {
		id := p.session(nil)
		p.post(object{"id": id, "events": list{object{"type": "agent.session.input.cancel"}}})
		p.call("agents_sessions_events_create", object{"id": id, "events": list{object{"type": "agent.session.input.tool_result", "call_id": "c"}}}).
			rejects(400, "agents.tool_result_unsupported", anything)
	}},
	{"agents_sessions_events_create/is-idempotent-and-cancels", Base, func(p *probe) {
		id := p.agentSession()
		next := p.events("agents_sessions_events_stream", object{"id": id})
		keyed := func(input string) *reply {
			request := p.request("agents_sessions_events_create", object{"id": id, "input": input})
			request.Header.Set("Idempotency-Key", p.id)
			return p.send("agents_sessions_events_create", request)
		}
		keyed(slowPrompt).has(http.StatusAccepted, "")
		keyed(slowPrompt).has(http.StatusAccepted, "")
		keyed(quietPrompt).rejects(409, "idempotency.mismatch", anything)
		p.post(object{"id": id, "events": list{object{"type": "input.cancel"}}})
		drain(next)
		p.call("agents_sessions_turns_list", object{"id": id}).ok(pageOf(list{object{"status": "cancelled", "error": nil}}))
	}},
	{"agents_sessions_events_stream/refuses-a-bad-cursor", Full, func(p *probe) {
		p.call("agents_sessions_events_stream", object{"id": p.session(nil), "after": 99}).rejects(400, "invalid_request", "after")
	}},
	{"agents_sessions_events_stream/keeps-its-order", Base, func(p *probe) {
		var names []string
		for _, e := range p.turn(p.agentSession(), runPrompt) {
			p.expect("an event", e, object{"id": like(`^\d+$`), "data": object{"type": member[string](e, "event"), "event_id": like(`^evt_\d{10}`)}})
			names = append(names, strings.TrimPrefix(member[string](e, "event"), "agent.session."))
		}
		p.expect("the order", strings.Join(slices.Compact(names), " "), like(`^in_progress turn.created turn.in_progress .*turn.item.added turn.content_part.added `+
			`turn.output_text.delta turn.output_text.done turn.content_part.done turn.item.done turn.completed idle$`))
	}},
	{"agents_sessions_events_stream/resumes-after-any-event", Full, func(p *probe) {
		id := p.agentSession()
		all := p.turn(id, runPrompt)
		for i, cut := range all[:len(all)-1] {
			request := p.request("agents_sessions_events_stream", object{"id": id, "after": member[string](cut, "data", "event_id")})
			if i%2 == 1 {
				request = p.request("agents_sessions_events_stream", object{"id": id, "after": 0})
				request.Header.Set("Last-Event-ID", member[string](cut, "id"))
			}
			p.expect("the events after "+member[string](cut, "id"), drain(p.eventsOf("agents_sessions_events_stream", request)), all[i+1:])
		}
	}},
	emptyInSession("agents_sessions_items_list"),
	{"agents_sessions_items_list/has-the-command-and-the-answer", Base, func(p *probe) {
		items := p.call("agents_sessions_items_list", object{"id": p.ran()["id"]}).ok(pageOf(some(commandShape)))
		p.expect("the newest item", member[list](items, "data")[0], answerShape)
	}},
	emptyInSession("agents_sessions_turns_list"),
	unknownInSession("agents_sessions_turns_get"),
	{"agents_sessions_turns_get/has-its-shape", Base, func(p *probe) {
		ids := p.ran()
		p.call("agents_sessions_turns_get", ids).ok(object{
			"id": ids["turn_id"], "object": "agent.session.turn", "session_id": ids["id"], "agent_id": text, "subagent_id": nil, "status": "completed",
			"created_at": integer, "started_at": integer, "completed_at": integer, "error": nil, "usage": orNull(usageShape), "x_agent_sandbox": localLabel,
		})
	}},
	unknownInSession("agents_sessions_turns_items_list"),
	{"agents_sessions_turns_items_list/has-only-its-own", Base, func(p *probe) {
		ids := p.ran()
		p.turn(member[string](ids, "id"), quietPrompt)
		items := p.call("agents_sessions_turns_items_list", ids).ok(pageOf(some(commandShape)))
		p.expect("the items", items, pageOf(each(object{"turn_id": ids["turn_id"]})))
	}},

	emptyInSession("agents_artifacts_list"),
	unknownInSession("agents_artifacts_get"),
	{"agents_artifacts_get/describes-what-a-command-wrote", Full, func(p *probe) {
		ids := p.artifact()
		p.call("agents_artifacts_get", ids).ok(object{
			"id": agentID("artifact_"), "object": "agent.session.artifact", "session_id": ids["id"], "turn_id": agentID("turn_"),
			"environment_id": "env_agent_sandbox", "path": "/workspace/out.txt", "size_bytes": 9, "created_at": integer,
		})
	}},
	unknownInSession("agents_artifacts_content"),
	{"agents_artifacts_content/is-frozen", Full, func(p *probe) {
		ids := p.artifact()
		p.file("out.txt", "changed")
		got := p.call("agents_artifacts_content", ids).has(http.StatusOK, "application/octet-stream")
		header := got.response.Header.Get
		p.expect("the content", list{string(got.body), header("X-Content-Type-Options"), header("Cache-Control"), header("Content-Disposition")},
			list{"probe-42\n", "nosniff", "no-store", like("^attachment")})
	}},
	unknownInSession("agents_artifacts_delete"),
	{"agents_artifacts_delete/leaves-the-file", Full, func(p *probe) {
		ids := p.artifact()
		p.call("agents_artifacts_delete", ids).ok(merged(gone(ids["artifact_id"], "agent.session.artifact.deleted"), object{"x_agent_sandbox": object{"deleted_scope": "snapshot"}}))
		p.call("agents_artifacts_get", ids).lacks()
		p.holds(p.dir()+"/out.txt", "probe-42\n")
	}},
	emptyInSession("agents_traces_list"),
	{"agents_traces_list/holds-no-content", Base, func(p *probe) {
		got := p.call("agents_traces_list", object{"id": p.ran()["id"]})
		got.ok(pageOf(each(object{"id": agentID("trace_"), "object": "agent.session.trace", "otlp": object{"resourceSpans": list{object{
			"scopeSpans": list{object{"spans": list{object{"name": "agent.turn", "traceId": like("^[0-9a-f]{32}$"), "spanId": like("^[0-9a-f]{16}$")}}}},
		}}}})))
		p.expect("the traces", string(got.body), not(containing("probe-")))
	}},

	emptyInSession("agents_subagents_list"),
	unknownInSession("agents_subagents_get"),
	unknownInSession("agents_subagents_items_list"),
	unknownInSession("agents_subagents_turns_list"),
	unknownInSession("agents_subagents_turns_get"),
	unknownInSession("agents_subagents_turns_items_list"),
	{"agents_subagents_get/leads-to-its-turns-and-items", Base, func(p *probe) {
		ids := p.delegated()
		p.call("agents_subagents_get", ids).ok(object{
			"id": ids["subagent_id"], "object": "agent.session.subagent", "session_id": ids["id"], "parent_agent_id": text, "opened_at": integer, "status": like("^(active|closed)$"),
		})
		p.call("agents_subagents_turns_get", ids).ok(object{"id": ids["turn_id"], "subagent_id": ids["subagent_id"], "status": "completed"})
		for _, id := range []string{"agents_subagents_items_list", "agents_subagents_turns_items_list"} {
			p.call(id, ids).ok(pageOf(some(object{"type": "message", "turn_id": ids["turn_id"]})))
		}
		p.call("agents_sessions_turns_get", ids).lacks()
	}},
}
