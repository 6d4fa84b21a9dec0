package conformance

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var coreCases = []testCase{
	{"health/says-ok", Base, func(p *probe) { p.call("health", nil).ok(object{"status": "ok"}) }},
	{"health/needs-no-token", Base, func(p *probe) {
		p.send("health", p.withToken(p.request("health", nil), "")).ok(object{"status": "ok"})
	}},
	{"capabilities/has-its-shape", Base, func(p *probe) {
		switches, summary := object{}, object{}
		for _, group := range groups {
			switches[group], summary[group] = boolean, object{"enabled": integer, "total": integer}
		}
		p.call("capabilities", nil).ok(object{
			"api_version": 2, "server_version": text, "groups": switches, "group_summary": summary, "warnings": each(text),
			"identity": object{"id": text, "scopes": each(text)},
			"policy":   object{"preset": text, "revision": like("^[0-9a-f]{16}$"), "configured": boolean},
			"endpoints": values(object{
				"method": text, "path": text, "group": text, "summary": text, "streaming": boolean, "enabled": boolean, "allowed": boolean,
				"reason": orNull(like("^(endpoint_disabled|missing_scope)$")), "rule": orNull(text), "scopes": each(text),
			}),
		})
	}},
	{"capabilities/lists-every-endpoint", Base, func(p *probe) {
		want := object{}
		for id, route := range routes {
			// Some releases of the Python server lack these.
			if _, listed := p.discovered.Endpoints[id]; !listed && p.Level == Base && (id == "upload" || id == "download") {
				continue
			}
			entry := object{"method": route.method, "path": route.path, "group": route.group}
			if !p.discovered.Policy.Configured {
				var scopes list
				for scope := range strings.FieldsSeq(route.scopes) {
					scopes = append(scopes, scope)
				}
				entry["scopes"] = unordered(scopes...)
			}
			want[id] = entry
		}
		p.call("capabilities", nil).ok(object{"endpoints": want})
	}},
	{"capabilities/counts-its-groups", Base, func(p *probe) {
		total, enabled, want := map[string]int{}, map[string]int{}, object{}
		for _, entry := range p.discovered.Endpoints {
			if total[entry.Group]++; entry.Enabled {
				enabled[entry.Group]++
			}
			want[entry.Group] = object{"total": total[entry.Group], "enabled": enabled[entry.Group]}
		}
		p.call("capabilities", nil).ok(object{"group_summary": want})
	}},
	{"capabilities_check/agrees-with-capabilities", Base, func(p *probe) {
		for _, id := range slices.Sorted(maps.Keys(p.discovered.Endpoints)) {
			want := object{"endpoint": id, "allowed": true, "code": nil, "reason": nil}
			if entry := p.discovered.Endpoints[id]; !entry.Allowed {
				want = object{"endpoint": id, "allowed": false, "code": refusalCode(entry), "reason": text}
			}
			p.call("capabilities_check", object{"endpoint": id}).ok(want)
		}
		p.call("capabilities_check", object{"endpoint": p.id}).ok(object{"allowed": false, "code": "unknown_endpoint", "reason": text})
	}},
	{"capabilities_check/judges-paths", Base, func(p *probe) {
		p.call("capabilities_check", object{"endpoint": "files_mkdir", "path": p.dir() + "/new"}).ok(object{"allowed": true})
		p.call("capabilities_check", object{"endpoint": "files_mkdir", "paths": list{p.dir(), "a\x00b"}}).ok(object{"allowed": false, "code": "invalid_path"})
	}},
	{"capabilities_check/refuses-bad-fields", Base, func(p *probe) {
		p.call("capabilities_check", nil).invalid()
		p.call("capabilities_check", object{"endpoint": "health", "op": "burn"}).invalid()
	}},

	{"pipeline/unknown-route-is-404", Base, func(p *probe) {
		p.send("", p.raw("GET", "/"+p.id, nil)).is(404, object{"error": text, "type": "ValueError", "code": absent})
	}},
	{"pipeline/wrong-method-is-404", Base, func(p *probe) { p.send("", p.raw("DELETE", "/capabilities", nil)).fails(404, "ValueError") }},
	{"pipeline/trailing-slash-is-ignored", Base, func(p *probe) { p.send("health", p.raw("GET", "/health/", nil)).ok(object{"status": "ok"}) }},
	{"pipeline/bad-json-is-400", Base, func(p *probe) {
		p.send("capabilities_check", p.raw("POST", "/capabilities/check", strings.NewReader(`{"endpoint":`))).invalid()
	}},
	{"pipeline/content-type-and-unknown-fields-are-ignored", Base, func(p *probe) {
		request := p.request("capabilities_check", object{"endpoint": "health", "later": list{1}})
		request.Header.Set("Content-Type", "text/plain")
		p.send("capabilities_check", request).ok(object{"allowed": true})
	}},
	{"pipeline/repeated-parameter-is-400", Base, func(p *probe) {
		p.send("files_stat", p.raw("GET", "/files/stat?path=a&path=b", nil)).is(400, object{"type": "ValueError", "code": "duplicate_parameter"})
	}},
	{"pipeline/chunked-body-is-accepted", Full, func(p *probe) {
		request := p.request("capabilities_check", object{"endpoint": "health"})
		request.ContentLength = -1
		p.send("capabilities_check", request).ok(object{"allowed": true})
	}},
	{"pipeline/errors-suggest-a-remedy", Full, func(p *probe) {
		p.call("capabilities_check", nil).is(400, object{"kind": like("."), "suggestion": like(".")})
	}},

	{"auth/wrong-token-is-401", Base, func(p *probe) {
		p.needToken()
		p.send("capabilities", p.withToken(p.request("capabilities", nil), p.id)).
			is(401, object{"error": "unauthorized", "type": "AuthError", "code": "unauthorized"})
	}},
	{"auth/no-token-is-401-or-anonymous", Base, func(p *probe) {
		p.needToken()
		if got := p.send("capabilities", p.withToken(p.request("capabilities", nil), "")); got.status == http.StatusOK {
			got.ok(object{"identity": object{"id": "anonymous"}})
		} else {
			got.fails(401, "AuthError")
		}
	}},
	{"auth/x-access-token-is-enough", Base, func(p *probe) {
		p.needToken()
		request := p.withToken(p.request("capabilities", nil), "")
		request.Header.Set("X-Access-Token", p.Token)
		p.send("capabilities", request).ok(object{"identity": object{"id": p.discovered.Identity.ID}})
	}},
	{"auth/two-tokens-are-400", Base, func(p *probe) {
		p.needToken()
		request := p.request("capabilities", nil)
		request.Header.Add("X-Access-Token", p.id)
		p.send("capabilities", request).is(400, object{"code": "ambiguous_credentials"})
	}},
}

func (p *probe) needToken() {
	if p.Token == "" || p.discovered.Identity.ID == "anonymous" {
		p.skip("the target is used without a token")
	}
}

// withToken gives a request another token, or none. A gateway's own headers stay.
func (p *probe) withToken(request *http.Request, token string) *http.Request {
	other := *p.suite
	other.Token = token
	request.Header = (&probe{suite: &other}).header()
	return request
}

func refusalCode(entry capability) string {
	if entry.Enabled {
		return "missing_scope"
	}
	return "endpoint_disabled"
}

// refusalCases has a case for each endpoint that the caller may not use.
func (s *suite) refusalCases() (cases []testCase) {
	for _, id := range slices.Sorted(maps.Keys(s.discovered.Endpoints)) {
		entry := s.discovered.Endpoints[id]
		if entry.Allowed || !strings.HasPrefix(entry.Path, "/") {
			continue
		}
		cases = append(cases, testCase{"refused/" + id, Base, func(p *probe) {
			if entry.Method == "WS" {
				if !entry.Enabled && p.Level == Base && p.TerminalURL == "" {
					p.skip("the terminal's port may be closed")
				}
				p.dial("session_id="+p.id, p.header()).closes(4003)
				return
			}
			path := regexp.MustCompile(`\{[^}]*\}`).ReplaceAllString(entry.Path, p.id)
			status, want := 404, object{"type": "ValueError", "code": "endpoint_disabled", "endpoint": id, "rule": text}
			if entry.Enabled {
				status, want = 403, object{"type": "PolicyDenied", "code": "missing_scope", "endpoint": id, "scope": text}
			}
			if entry.Group == "agents" { // its errors have OpenAI's shape
				want = object{"error": object{"message": text, "code": refusalCode(entry)}}
			}
			p.send("", p.raw(entry.Method, path, nil)).is(status, want)
		}})
	}
	if shell, listed := s.discovered.Endpoints["shell"]; listed && !shell.Allowed {
		cases = append(cases, testCase{"refused/shell-on-other-faces", Full, func(p *probe) {
			if got := p.unary("", "/abx.v1.ProcessService/Shell", object{"command": "true"}); got.status == http.StatusOK {
				p.fail("%s ran a command", got.what)
			}
			next, _ := p.stream("", "/process.Process/Start", envdStart("true"))
			p.expect("envd's Start", drain(next), list{object{"trailer": object{"error": object{"code": text}}}})
		}})
	}
	return cases
}

var commandCases = []testCase{
	{"list_commands/has-its-shape", Base, func(p *probe) {
		p.call("list_commands", nil).ok(object{"commands": each(object{"name": text, "description": text, "args": each(object{
			"name": text, "type": like("^(string|integer|float|boolean|string_array)$"), "required": boolean, "default": orNull(text), "description": text,
		})})})
	}},
	{"run_command/unknown-name-is-404", Base, func(p *probe) { p.call("run_command", object{"name": p.id}).fails(404, "ValueError") }},
	{"run_command/undeclared-argument-is-400", Base, func(p *probe) {
		commands := member[list](p.call("list_commands", nil).ok(object{}), "commands")
		if len(commands) == 0 {
			p.skip("the target has no named command")
		}
		p.call("run_command", object{"name": member[string](commands[0], "name"), p.id: 1}).invalid()
	}},
}

func (s *suite) smokeCases() (cases []testCase) {
	seen := map[string]int{}
	for _, smoke := range s.Smoke {
		name := "smoke/" + smoke.Command
		if seen[name]++; seen[name] > 1 {
			name += fmt.Sprint("#", seen[name])
		}
		cases = append(cases, testCase{name, Base, func(p *probe) {
			args := object{}
			maps.Copy(args, smoke.Args)
			// Sent as no endpoint, since a command that cannot be called has failed its test.
			got := p.send("", p.raw("POST", "/commands/"+url.PathEscape(smoke.Command), bytes.NewReader(encode(args))))
			result := member[any](got.ok(object{"result": anything}), "result")
			switch want := smoke.Expect.(type) {
			case nil:
			case string:
				if !is[string](result) {
					result = string(encode(result))
				}
				p.expect("the result", result, containing(want))
			default:
				p.expect("the result", result, want)
			}
		}})
	}
	return cases
}
