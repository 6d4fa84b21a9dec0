package conformance

import "strings"

// probeVariable is left behind, empty, since no endpoint removes a variable.
const probeVariable = "CONFORMANCE_PROBE"

var systemCases = []testCase{
	{"system_info/has-its-shape", Base, func(p *probe) {
		p.call("system_info", nil).ok(object{
			"os": "Linux", "arch": like("."), "cpu_count": integer, "memory_total_mb": integer, "memory_available_mb": integer,
			"disk_total_gb": number, "disk_free_gb": number, "python_version": text, "hostname": text,
		})
	}},
	{"system_metrics/has-its-shape", Base, func(p *probe) {
		p.call("system_metrics", nil).ok(object{
			"cpu_load_1m": number, "cpu_load_5m": number, "cpu_load_15m": number, "memory_used_mb": integer, "memory_total_mb": integer,
			"memory_percent": number, "disk_used_gb": number, "disk_total_gb": number, "disk_percent": number, "uptime_seconds": number,
		})
	}},
	{"ports/has-its-shape", Base, func(p *probe) {
		p.call("ports", nil).ok(object{"listening": each(object{"port": integer, "protocol": like("^tcp6?$"), "address": text, "pid": orNull(integer)})})
	}},
	{"packages/has-its-shape", Base, func(p *probe) {
		p.call("packages", object{"manager": "none"}).invalid()
		p.call("packages", nil).ok(object{"manager": "pip", "packages": each(object{"name": text, "version": text})})
	}},
	{"env_get/filters-by-name", Base, func(p *probe) {
		p.call("env_get", object{"filter": p.id}).ok(object{"variables": values(absent)})
	}},
	{"env_get/hides-secrets", Base, func(p *probe) {
		for name := range member[object](p.call("env_get", nil).ok(object{"variables": values(text)}), "variables") {
			p.expect("a variable's name", strings.ToUpper(name), not(like("TOKEN|SECRET|KEY|PASSWORD|CREDENTIAL|^ABX_SERVER_")))
		}
	}},
	{"env_set/reaches-later-commands", Base, func(p *probe) {
		p.cleanup(func() { p.call("env_set", object{"vars": object{probeVariable: ""}}) })
		p.call("env_set", object{"vars": object{probeVariable: p.id}}).ok(object{"updated": list{probeVariable}})
		if len(p.discovered.Endpoints["env_get"].Params) == 0 {
			p.call("env_get", object{"filter": probeVariable}).ok(object{"variables": object{probeVariable: p.id}})
		}
		p.call("shell", object{"command": script("echo $" + probeVariable)}).ok(object{"stdout": p.id + "\n"})
	}},
	{"env_set/refuses-bad-names", Base, func(p *probe) {
		p.call("env_set", nil).ok(object{"updated": list{}})
		p.call("env_set", object{"vars": object{"1X": "y"}}).refuses(400, "ValueError", "env_invalid")
		p.call("env_set", object{"vars": object{"ABX_" + probeVariable: ""}}).refuses(403, "PolicyDenied", "env_var_denied")
	}},
}

// repository makes a git repository in which the file tracked has lost a line and gained two.
func (p *probe) repository() string {
	p.needProgram("git")
	p.sh(`export GIT_CONFIG_GLOBAL=/dev/null; git init -q . && git checkout -q -b trunk && echo old >tracked && git add tracked &&
		git -c user.name=abx -c user.email=abx@example.invalid commit -q -m first && printf 'new\nnewer\n' >tracked && echo x >loose`)
	return p.dir()
}

var devToolCases = []testCase{
	{"code_run/runs-bash", Base, func(p *probe) {
		p.needProgram("bash")
		p.call("code_run", object{"language": "BASH", "code": "echo $((6*7)); echo err >&2; exit 2"}).ok(object{
			"stdout": "42\n", "stderr": "err\n", "exit_code": 2, "language": "bash", "execution_time_ms": number, "_security_note": text,
		})
	}},
	{"code_run/runs-python-by-default", Base, func(p *probe) {
		p.needProgram("python3")
		p.call("code_run", object{"code": "print(6*7)"}).ok(object{"stdout": "42\n", "exit_code": 0, "language": "python"})
	}},
	{"code_run/refuses-bad-input", Base, func(p *probe) {
		p.call("code_run", nil).invalid()
		p.call("code_run", object{"code": "1", "language": p.id}).invalid()
	}},
	{"code_run/timeout-is-408", Base, func(p *probe) {
		p.needProgram("bash")
		p.call("code_run", object{"language": "bash", "code": "exec " + idle, "timeout": 1}).fails(408, "TimeoutError")
	}},
	{"git_status/lists-the-changes", Base, func(p *probe) {
		p.call("git_status", object{"path": p.repository()}).ok(object{"branch": "trunk", "clean": false, "files": unordered(
			object{"path": "tracked", "status": "modified"}, object{"path": "loose", "status": "untracked"},
		)})
	}},
	{"git_diff/counts-the-lines", Base, func(p *probe) {
		p.call("git_diff", object{"path": p.repository(), "file": "tracked"}).
			ok(object{"diff": containing("-old\n+new\n+newer\n"), "stats": object{"files_changed": 1, "insertions": 2, "deletions": 1}})
		p.call("git_diff", object{"path": p.dir(), "file": "tracked", "staged": true}).
			ok(object{"diff": "", "stats": object{"files_changed": 0, "insertions": 0, "deletions": 0}})
	}},
}
