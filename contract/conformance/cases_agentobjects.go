package conformance

import (
	"bytes"
	"encoding/base64"
	"mime/multipart"
	"net/http"
)

// unreachable is a public name that never resolves.
const unreachable = "https://abx-conformance.invalid"

// resource is a kind of object with the five usual routes.
type resource struct {
	kind, idName, prefix, object string
	// args make one, which then fits shape.
	args, shape object
	// change is an update, after which it fits changed.
	change, changed object
	// refused makes a creation fail, for the field badParam.
	refused  object
	badParam string
}

// objectSecret must never come back.
const objectSecret = "not-for-anyone-to-see"

var resources = []resource{{
	kind: "definitions", idName: "agent_id", prefix: "agent_", object: "agent",
	args: object{"model": "codex", "name": "a", "instructions": "Be brief.", "tools": list{object{
		"type": "mcp", "server_label": "docs", "transport": object{"type": "http", "server_url": unreachable, "headers": object{"X-Key": objectSecret}},
	}}},
	shape: object{
		"model": "codex", "instructions": "Be brief.", "service_tier": "default", "multi_agent": object{"enabled": false}, "updated_at": integer,
		"text": object{"format": object{"type": "text"}, "verbosity": "medium"}, "tools": list{object{"transport": object{"headers": object{"X-Key": "***"}}}},
	},
	change: object{"name": "b"}, changed: object{"name": "b"}, refused: object{"model": nil}, badParam: "model",
}, {
	kind: "environment_templates", idName: "environment_template_id", prefix: "envtmpl_", object: "agent.environment.template",
	args:   object{"name": "a", "env": object{"GREETING": objectSecret}, "files": list{object{"type": "inline", "path": "/workspace/a.txt", "data": b64("abc")}}},
	shape:  object{"files": list{object{"type": "inline", "path": "/workspace/a.txt", "size_bytes": 3, "data": absent}}, "network": object{"access": "enabled"}},
	change: object{"name": "b"}, changed: object{"name": "b"}, refused: object{"env": object{"ld_preload": "x"}}, badParam: "env",
}, {
	kind: "vaults", idName: "vault_id", prefix: "vlt_", object: "vault",
	args: object{"name": "a", "metadata": object{"k": "v"}}, shape: object{"metadata": object{"k": "v"}},
	change: object{"name": "b"}, changed: object{"name": "b"}, refused: object{"metadata": object{"": "v"}}, badParam: "metadata",
}, {
	kind: "vault_credentials", idName: "credential_id", prefix: "cred_", object: "vault.credential",
	args:    object{"name": "a", "auth": object{"type": "static_bearer", "mcp_server_url": unreachable, "token": objectSecret}},
	shape:   object{"name": "a", "vault_id": agentID("vlt_"), "auth": object{"type": "static_bearer", "mcp_server_url": unreachable, "token": absent}},
	change:  object{"auth": object{"type": "static_bearer", "token": objectSecret + "-2"}, "metadata": object{"k": "v"}},
	changed: object{"metadata": object{"k": "v"}}, refused: object{"auth": object{"type": "environment_variable"}}, badParam: "auth.type",
}, {
	kind: "webhooks", idName: "webhook_endpoint_id", prefix: "we_", object: "webhook_endpoint",
	args:   object{"name": "a", "url": unreachable, "event_types": list{"agent.session.failed"}},
	shape:  object{"url": unreachable, "event_types": list{"agent.session.failed"}, "signing_secret_hint": nil},
	change: object{"name": "b"}, changed: object{"name": "b", "signing_secret": absent}, refused: object{"url": unreachable + "/?key=1"}, badParam: "url",
}}

// parent has the ids that the resource's paths need beside its own.
func (r resource) parent(p *probe) object {
	if r.kind == "vault_credentials" {
		return object{"vault_id": p.made("vaults", "vault_id", nil, object{})}
	}
	return object{}
}

func (r resource) make(p *probe) (ids, want object) {
	ids = r.parent(p)
	want = merged(r.shape, object{"id": agentID(r.prefix), "object": r.object, "created_at": integer, "x_agent_sandbox": localLabel})
	id := p.made(r.kind, r.idName, merged(r.args, ids), want)
	return merged(ids, object{r.idName: id}), merged(want, object{"id": id})
}

func (r *reply) discreet() *reply {
	r.expect(r.what, string(r.body), not(like(objectSecret+"|whsec_")))
	return r
}

func (r resource) cases() []testCase {
	route := "agents_" + r.kind + "_"
	return []testCase{
		{route + "create/checks-its-fields", Base, func(p *probe) {
			r.make(p)
			p.call(route+"create", merged(merged(r.args, r.refused), r.parent(p))).discreet().rejects(400, "invalid_request", r.badParam)
			p.call(route+"create", merged(merged(r.args, object{"later": 1}), r.parent(p))).rejects(400, "invalid_request", "later")
		}},
		{route + "list/has-it", Base, func(p *probe) {
			ids, want := r.make(p)
			p.call(route+"list", ids).discreet().ok(pageOf(some(want)))
		}},
		{route + "get/finds-it", Base, func(p *probe) {
			ids, want := r.make(p)
			p.call(route+"get", ids).discreet().ok(want)
		}},
		{route + "update/keeps-the-rest", Base, func(p *probe) {
			ids, want := r.make(p)
			p.call(route+"update", merged(r.change, ids)).discreet().ok(merged(want, r.changed))
			p.call(route+"get", ids).ok(r.changed)
		}},
		{route + "delete/removes-it", Base, func(p *probe) {
			ids, _ := r.make(p)
			p.call(route+"delete", ids).ok(gone(ids[r.idName], r.object+".deleted"))
			p.call(route+"get", ids).lacks()
			p.call(route+"delete", ids).lacks()
		}},
	}
}

// environment binds the case's directory.
func (p *probe) environment(spec object) (ids, want object) {
	want = object{"object": "agent.environment", "type": "self_hosted", "status": "ready", "workspace_directory": p.dir(), "vault_ids": list{}, "x_agent_sandbox": localLabel}
	made := p.call("agents_environments_create", object{"environment": merged(object{"type": "self_hosted", "workspace_directory": p.dir()}, spec)})
	id := member[string](made.discreet().ok(merged(want, object{"id": agentID("env_")})), "id")
	return object{"environment_id": id}, merged(want, object{"id": id})
}

func inline(path, content string) object {
	return object{"type": "inline", "path": path, "data": b64(content)}
}

func (p *probe) stageUpload(upload *reply) {
	id := member[string](upload.ok(object{"id": agentID("file-"), "object": "file", "bytes": 256, "filename": "a.bin", "purpose": "user_data", "status": "processed"}), "id")
	p.environment(object{"files": list{object{"type": "file_id", "path": "a.bin", "file_id": id}}})
	p.holds(p.dir()+"/a.bin", allBytes)
}

func agentObjectCases() (cases []testCase) {
	for _, r := range resources {
		cases = append(cases, r.cases()...)
	}
	agents, templates, webhooks := resources[0], resources[1], resources[4]
	return append(cases, []testCase{
		{"agents_runtimes_list/has-codex-and-qwen", Base, func(p *probe) {
			got := p.call("agents_runtimes_list", nil).ok(object{"data": each(object{
				"id": text, "object": "agent.runtime", "name": text, "aliases": each(text), "installed": boolean, "implemented": boolean, "default": boolean,
				"path": orNull(text), "version": orNull(text), "auth_env_present": boolean, "install_steps": each(each(text)),
			})})
			for _, id := range []string{"codex", "qwen-code"} {
				p.expect("the runtimes", got, object{"data": some(object{"id": id, "implemented": true})})
			}
		}},
		{"agents_models_list/has-saved-agents", Base, func(p *probe) {
			ids, _ := agents.make(p)
			p.call("agents_models_list", nil).ok(object{"object": "list", "data": some(object{"id": ids["agent_id"], "object": "model", "owned_by": "agent-sandbox-local"})})
		}},
		{"agents_models_get/finds-a-saved-agent", Base, func(p *probe) {
			ids, _ := agents.make(p)
			p.call("agents_models_get", object{"model": ids["agent_id"]}).ok(object{"id": ids["agent_id"], "object": "model", "created": integer})
			p.call("agents_models_get", object{"model": p.id}).rejects(404, "model_not_found", anything)
		}},

		{"agents_environments_create/applies-the-template-first", Base, func(p *probe) {
			ids, _ := templates.make(p)
			p.environment(merged(ids, object{"files": list{inline("dir/b.txt", "def")}}))
			p.holds(p.dir()+"/a.txt", "abc")
			p.holds(p.dir()+"/dir/b.txt", "def")
		}},
		{"agents_environments_create/writes-all-files-or-none", Base, func(p *probe) {
			p.file("old.txt", "old")
			p.call("agents_environments_create", object{"environment": object{
				"type": "self_hosted", "workspace_directory": p.dir(), "files": list{inline("new.txt", "new"), inline("old.txt", "other")},
			}}).rejects(400, "agents.file_exists", anything)
			p.exists(p.dir()+"/new.txt", false)
			p.holds(p.dir()+"/old.txt", "old")
		}},
		{"agents_environments_list/has-it", Base, func(p *probe) {
			_, want := p.environment(nil)
			p.call("agents_environments_list", object{"type": "self_hosted"}).ok(pageOf(some(want)))
		}},
		{"agents_environments_get/hides-its-variables", Base, func(p *probe) {
			ids, want := p.environment(object{"env": object{"GREETING": objectSecret}})
			p.call("agents_environments_get", ids).discreet().ok(want)
			p.made("sessions", "id", object{"environment": object{"type": "self_hosted", "id": ids["environment_id"]}},
				object{"environment": object{"id": ids["environment_id"], "workspace_directory": p.dir()}})
		}},
		{"agents_environment_files_create/writes-only-new-ordinary-files", Base, func(p *probe) {
			ids, _ := p.environment(nil)
			for range 2 {
				p.call("agents_environment_files_create", merged(ids, inline("/workspace/a.txt", "abc"))).
					ok(merged(ids, object{"object": "agent.environment.file", "path": "/workspace/a.txt", "size_bytes": 3}))
			}
			p.call("agents_environment_files_create", merged(ids, inline("a.txt", "abd"))).rejects(400, "agents.file_exists", anything)
			p.call("agents_environment_files_create", merged(ids, inline(".git/config", "x"))).rejects(400, "agents.path_refused", anything)
			p.call("agents_environment_files_create", merged(ids, object{"type": "file_id", "path": "b", "file_id": p.id})).rejects(400, "agents.file_not_found", anything)
			p.holds(p.dir()+"/a.txt", "abc")
		}},
		{"agents_environment_files_list/pages-by-token", Base, func(p *probe) {
			ids, _ := p.environment(object{"files": list{inline("a", "1"), inline("b/c", "22"), inline("d", "333")}})
			ids["limit"], ids["order"] = 2, "asc"
			first := p.call("agents_environment_files_list", ids).
				ok(object{"data": list{object{"path": "/workspace/a"}, object{"path": "/workspace/b/c", "size_bytes": 2}}, "has_more": true, "next": text})
			p.call("agents_environment_files_list", merged(ids, object{"page": member[string](first, "next")})).
				ok(object{"data": list{object{"path": "/workspace/d"}}, "has_more": false, "next": nil})
		}},
		{"agents_files_create/takes-json", Base, func(p *probe) {
			p.stageUpload(p.call("agents_files_create", object{"purpose": "user_data", "filename": "a.bin", "data": b64(allBytes)}))
		}},
		{"agents_files_create/keeps-a-quote-in-the-name", Full, func(p *probe) {
			var body bytes.Buffer
			form := multipart.NewWriter(&body)
			_, _ = form.CreateFormFile("file", "a%22b.txt") // as a browser writes a quote
			_, _ = form.WriteField("purpose", "user_data"), form.Close()
			request := p.raw(http.MethodPost, "/v1/files", &body)
			request.Header.Set("Content-Type", form.FormDataContentType())
			p.send("agents_files_create", request).ok(object{"filename": `a"b.txt`})
		}},
		{"agents_files_create/takes-a-form", Full, func(p *probe) {
			var body bytes.Buffer
			form := multipart.NewWriter(&body)
			file, _ := form.CreateFormFile("file", "a.bin") // Writing to memory does not fail.
			_, _ = file.Write([]byte(allBytes))
			_, _ = form.WriteField("purpose", "user_data"), form.Close()
			request := p.raw(http.MethodPost, "/v1/files", &body)
			request.Header.Set("Content-Type", form.FormDataContentType())
			p.stageUpload(p.send("agents_files_create", request))
		}},

		{"agents_webhooks_rotate_secret/shows-a-new-one", Base, func(p *probe) {
			ids, _ := webhooks.make(p)
			first := member[string](p.call("agents_webhooks_rotate_secret", ids).ok(object{"signing_secret": like("^whsec_")}), "signing_secret")
			key, _ := base64.StdEncoding.DecodeString(first[len("whsec_"):])
			p.expect("the bytes of the secret", len(key), 32)
			p.call("agents_webhooks_rotate_secret", ids).ok(object{"signing_secret": not(first)})
			p.call("agents_webhooks_rotate_secret", merged(ids, object{"keep_old_secret_active_for_24_hours": true})).rejects(400, "invalid_request", anything)
		}},
		// The suite has no receiver that the target could reach.
		{"agents_webhooks_test/checks-its-request", Base, func(p *probe) {
			ids, _ := webhooks.make(p)
			p.call("agents_webhooks_test", merged(ids, object{"event_type": p.id})).rejects(400, "invalid_request", "event_type")
			p.call("agents_webhooks_test", object{"webhook_endpoint_id": p.id, "event_type": "agent.session.idle"}).lacks()
		}},
		{"agents_webhook_event_types/has-the-four", Base, func(p *probe) {
			p.call("agents_webhook_event_types", nil).
				ok(object{"object": "list", "data": unordered("agent.session.created", "agent.session.in_progress", "agent.session.idle", "agent.session.failed")})
		}},
	}...)
}
