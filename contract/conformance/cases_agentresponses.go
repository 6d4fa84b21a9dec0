package conformance

import "slices"

var responseShape = object{
	"id": agentID("resp_"), "object": "response", "created_at": number, "model": text, "metadata": values(text), "tools": each(object{}),
	"output": each(object{"id": like("^(msg|rs|mcp|cmd|tc)_"), "type": text}), "x_agent_sandbox": localLabel,
}

// response asks the target's agent.
func (p *probe) response(args, want object) string {
	p.needAgent()
	return p.made("responses", "response_id", merged(object{"model": p.Agent, "input": quietPrompt}, args), merged(responseShape, want))
}

// streamedResponse checks a response's events, and returns its id.
func (p *probe) streamedResponse(next func() any) (id string, events list) {
	for len(events) == 0 || member[string](events[len(events)-1], "type") != "response.completed" {
		event := next()
		p.expect("an event", event, object{"type": not(like("failed|incomplete|error")), "sequence_number": len(events)})
		if events = append(events, event); id == "" {
			id = member[string](event, "response", "id")
			p.cleanup(func() { p.call("agents_responses_delete", object{"response_id": id}) })
		}
	}
	p.expect("the first events", events[:2], list{object{"type": "response.created", "response": responseShape}, object{"type": "response.in_progress"}})
	p.expect("the events", events, some(object{"type": "response.output_text.delta", "delta": like("."), "item_id": like("^msg_"), "output_index": integer, "content_index": 0}))
	return id, events
}

func dataOf(next func() any) func() any { return func() any { return member[any](next(), "data") } }

func refusedRoute(id string) testCase {
	return testCase{id + "/is-refused", Base, func(p *probe) {
		got := p.call(id, object{"environment_id": p.id, "model": p.id})
		got.rejects(404, "agents.not_implemented_locally", nil)
		got.is(404, object{"error": object{"x_agent_sandbox": merged(localLabel, object{"compute": "none", "runtimes": "/v1/agents/runtimes"})}})
	}}
}

func unknownResponse(id string) testCase {
	return testCase{id + "/unknown-id-is-404", Base, func(p *probe) { p.call(id, object{"response_id": p.id}).lacks() }}
}

var agentResponseCases = []testCase{
	refusedRoute("agents_cannot_executor_registration"),
	refusedRoute("agents_cannot_executor_channel"),
	refusedRoute("agents_cannot_responses_input_tokens"),
	refusedRoute("agents_cannot_models_delete"),

	{"agents_responses_create/names-what-it-refuses", Base, func(p *probe) {
		for param, args := range map[string]object{
			"model": {"model": nil}, "conversation": {"conversation": "c"}, "tool_choice": {"tool_choice": "required"}, "include": {"include": list{"x"}},
		} {
			p.call("agents_responses_create", merged(object{"model": "codex", "input": "x"}, args)).rejects(400, "invalid_request", param)
		}
	}},
	{"agents_responses_create/continues-only-from-the-newest", Base, func(p *probe) {
		first := p.response(nil, object{"status": "completed", "error": nil, "output": some(answerShape), "x_agent_sandbox": object{"model_resolved": false}})
		p.response(object{"previous_response_id": first}, object{"status": "completed", "previous_response_id": first})
		p.call("agents_responses_create", object{"model": p.Agent, "input": quietPrompt, "previous_response_id": first}).
			rejects(400, "agents.previous_response_not_latest", anything)
	}},
	{"agents_responses_create/names-what-it-ignores-and-can-forget", Base, func(p *probe) {
		p.needAgent()
		got := p.call("agents_responses_create", object{"model": p.Agent, "input": quietPrompt, "temperature": 0.5, "top_p": 1, "store": false})
		id := member[string](got.ok(object{"status": "completed"}), "id")
		p.expect("the ignored parameters", got.response.Header.Get("X-Agent-Sandbox-Ignored-Params"), like("^temperature, ?top_p$"))
		p.call("agents_responses_get", object{"response_id": id}).lacks()
	}},
	{"agents_responses_connect/needs-an-upgrade", Base, func(p *probe) {
		p.call("agents_responses_connect", nil).rejects(400, "agents.websocket_upgrade_required", nil)
	}},
	{"agents_responses_connect/streams-a-response", Full, func(p *probe) {
		p.needAgent()
		s := p.dialAt("agents_responses_connect", p.base, "", p.header())
		s.write(object{"type": "response.create", "input": quietPrompt, "stream_id": "a"})
		p.expect("the refusal", s.frame("an error"), object{"type": "error", "status": 400, "stream_id": "a", "error": object{"param": "model"}})
		s.write(object{"type": "response.create", "model": p.Agent, "input": quietPrompt, "stream_id": "a"})
		_, events := p.streamedResponse(func() any { return s.frame("an event") })
		p.expect("the events", events, each(object{"stream_id": "a"}))
	}},
	unknownResponse("agents_responses_get"),
	{"agents_responses_get/resumes-after-any-event", Base, func(p *probe) {
		p.needAgent()
		id, events := p.streamedResponse(dataOf(p.events("agents_responses_create", object{"model": p.Agent, "input": quietPrompt, "stream": true})))
		p.call("agents_responses_get", object{"response_id": id}).ok(member[object](events[len(events)-1], "response"))
		for i := range events {
			again := drain(dataOf(p.events("agents_responses_get", object{"response_id": id, "stream": true, "starting_after": i})))
			p.expect("the events that follow", again, slices.Clone(events[i+1:]))
		}
	}},
	unknownResponse("agents_responses_cancel"),
	{"agents_responses_cancel/stops-it-once", Base, func(p *probe) {
		ids := object{"response_id": p.response(object{"input": slowPrompt, "background": true}, object{"status": like("^(queued|in_progress)$")})}
		p.call("agents_responses_cancel", ids).ok(object{"id": ids["response_id"], "status": "cancelled"})
		p.call("agents_responses_cancel", ids).rejects(400, "agents.not_cancellable", anything)
	}},
	unknownResponse("agents_responses_delete"),
	{"agents_responses_delete/forgets-it", Base, func(p *probe) {
		id := p.response(nil, nil)
		p.call("agents_responses_delete", object{"response_id": id}).ok(gone(id, "response"))
		p.call("agents_responses_get", object{"response_id": id}).lacks()
	}},
	unknownResponse("agents_responses_input_items"),
	{"agents_responses_input_items/has-the-messages", Base, func(p *probe) {
		id := p.response(object{"input": list{object{"role": "developer", "content": "Be brief."}, object{"role": "user", "content": quietPrompt}}}, nil)
		p.call("agents_responses_input_items", object{"response_id": id}).
			ok(pageOf(some(object{"type": "message", "role": "user", "content": list{object{"type": "input_text", "text": quietPrompt}}})))
	}},
	{"agents_responses_compact/unknown-id-is-404", Base, func(p *probe) {
		p.call("agents_responses_compact", object{"model": "codex", "previous_response_id": p.id}).lacks()
	}},
	{"agents_responses_compact/leaves-a-conversation-that-goes-on", Base, func(p *probe) {
		id := p.response(nil, nil)
		got := p.call("agents_responses_compact", object{"model": p.Agent, "previous_response_id": id})
		if refusal, _ := decode(got.body); member[string](refusal, "error", "code") == "agents.compact_unsupported" {
			p.skip("%s cannot shorten a conversation", p.Agent)
		}
		got.ok(object{"id": text, "object": "response.compaction", "created_at": integer, "output": each(object{"type": text}), "usage": usageShape})
		p.response(object{"previous_response_id": id}, object{"status": "completed"})
	}},
}
