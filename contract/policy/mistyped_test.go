package policy_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

func TestMistypedRestrictionsAreRefused(t *testing.T) {
	deny := func(list string) string { return "version: 1\ndefaults:\n  paths:\n    deny: " + list }
	param := func(entry string) string { return "defaults:\n  params: {" + entry + "}" }
	for _, c := range []struct{ document, line, cure string }{
		{"version: 1\ngroups: {process:false}", "line 2", "put a space after the colon"},
		{"{preset:locked}", "line 1", "put a space after the colon"},
		{"preset:locked", "line 1", "put a space after the colon"},
		{"groups:\n  process:false", "line 2", "put a space after the colon"},
		{"groups: {process=false}", "line 1", "with a colon and a space"},
		{"groups: {process}", "line 1", "has no value"},
		{"groups: {process false}", "line 1", "unknown group"},
		{"groups:\n\u00a0\u00a0process: false", "line 2", "no-break space"},
		{"auth: {tokens: [{id: a, token:hunter2}]}", "line 1", "put a space after the colon"},
		{"defaults:\n  limits: {max_output_bytes: 1,5 MB}", "line 2", "write a number like 1.5"},
		{"defaults:\n  limits: {max_bytes: 1,000,000}", "line 2", "write a number like 1.5"},
		{"endpoints:\n  file_*: {enabled: false}", "line 2", `did you mean "files_*"?`},
		{"endpoints:\n  terminal_*: {enabled: false}", "line 2", `did you mean "group:terminal"?`},
		{"endpoints:\n  “files_*”: {enabled: false}", "line 2", "curly quotes"},
		{"endpoints:\n  /files/*: {enabled: false}", "line 2", "matches no endpoint"},
		{"endpoints:\n  process: {enabled: false}", "line 2", `write "group:process"`},
		{deny("[*.key]"), "line 4", `put it in quotes, as in "*.key"`},
		{deny(`[“/srv/a"]`), "line 4", "curly quote"},
		{deny(`[/srv/a"]`), "line 4", "stray quote"},
		{deny(`["~ann/.ssh"]`), "line 4", "write the path in full"},
		{deny(`[$DATA/keys]`), "line 4", "write the path in full"},
		{deny(`[$home/.ssh]`), "line 4", "write the path in full"},
		{deny(`["%USERPROFILE%/.ssh"]`), "line 4", "write the path in full"},
		{deny(`["~.ssh"]`), "line 4", "write the path in full"},
		{deny(`[～/.ssh]`), "line 4", "write the path in full"},
		{deny(`["^.*[.]key$"]`), "line 4", "regular expression"},
		{deny(`[".*.key$"]`), "line 4", "regular expression"},
		{deny("\n    - /etc\n     -/var"), "line 5", "several patterns"},
		{deny(`[../keys]`), "line 4", "write the path in full"},
		{deny(`['conf\db']`), "line 4", "backslash"},
		{deny(`["*.{key,pem}"]`), "line 4", "an entry of its own"},
		{deny(`["*.key, *.pem"]`), "line 4", "several patterns"},
		{deny(`[.ssh .env]`), "line 4", "several patterns"},
		{deny("\n    - keys\n      - notes"), "line 5", "indent every - of the list alike"},
		{param(`deny_commands: ["rm, curl"]`), "line 2", "several commands"},
		{param(`deny_commands: ["rm –rf ..."]`), "line 2", "type plain ones"},
		{param(`deny_commands: ["rm …"]`), "line 2", "type plain ones"},
		{param(`deny_commands: ["rm {paht}"]`), "line 2", `did you mean "{path}"?`},
		{param(`deny_extensions: [.exe .sh]`), "line 2", "no extension"},
		{param(`deny_vars: [$TOKEN]`), "line 2", "no variable's name"},
		{param(`url_deny: ["a.test b.test"]`), "line 2", "no pattern of a URL"},
	} {
		_, err := policy.Parse([]byte(c.document))
		if !errors.Is(err, contract.ErrPolicyInvalid) || !strings.Contains(err.Error(), c.line+":") ||
			!strings.Contains(err.Error(), c.cure) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s and %q", c.document, err, c.line, c.cure)
		}
	}
}

func TestDeniedPathsMeanWhatWasMeant(t *testing.T) {
	for _, c := range []struct{ pattern, denied, allowed string }{
		{`"~/.ssh"`, "/home/user/.ssh/id_rsa", "/srv/.ssh"},
		{`"~/.ssh"`, "/root/.ssh", "/root/.sshd"},
		{`"~/.ssh"`, "/srv/[app]/.ssh", "/srv/a/.ssh"},
		{`$HOME/.aws`, "/home/user/.aws/credentials", "/home/user/aws"},
		{`“/srv/private”`, "/srv/private/a", "/srv/public"},
		{`‘*.key’`, "/srv/a.key", "/srv/a.txt"},
		{`«/srv/private»`, "/srv/private/a", "/srv/public"},
		{`" .env "`, "/srv/.env", "/srv/env"},
		// These were never mistakes.
		{`My Documents`, "/srv/My Documents/a", "/srv/My"},
		{`"Smith, John - 2020"`, "/srv/Smith, John - 2020", "/srv/Smith"},
		{`"Copy of *.pdf"`, "/srv/Copy of a.pdf", "/srv/a.pdf"},
		{`"~$*"`, "/srv/~$a.docx", "/srv/a.docx"},
		{`$RECYCLE.BIN/old`, "/srv/$RECYCLE.BIN/old", "/srv/old"},
		{`"[^]a"`, "/srv/^a", "/srv/a"},
		{`Ann’s`, "/srv/Ann’s", "/srv/Ann"},
	} {
		paths := compile(t, "defaults: {paths: {deny: ["+c.pattern+"]}}", policy.Options{Homes: []string{"/srv/[app]", ""}}).Rule("download").Paths
		if !paths.Denies(c.denied) || paths.Denies(c.allowed) {
			t.Errorf("%s must deny %s, and not %s", c.pattern, c.denied, c.allowed)
		}
	}
}

func TestDeniedParamsMeanWhatWasMeant(t *testing.T) {
	p := compile(t, `defaults: {params: {deny_commands: ["rm -rf ...", “curl”], deny_extensions: ["*.exe", .tar.gz], env_deny: [AWS_*],
		url_deny: [A.test, "https://b.test", "*.c.test", d.test/admin/*]}}`, policy.Options{})
	runs := func(words ...string) bool {
		_, err := p.Rule("shell").CheckCommand(policy.Program{Names: words[:1]}, words[1:])
		return err == nil
	}
	if runs("rm", "-rf", "/") || runs("curl", "x") || !runs("rm", "a") {
		t.Error("deny_commands is not obeyed")
	}
	for name, allowed := range map[string]bool{"a.exe": false, "a.TAR.gz": false, "a.gz": true} {
		if err := p.Rule("upload").CheckExtension(name); (err == nil) != allowed {
			t.Errorf("%s: %v", name, err)
		}
	}
	if rule := p.Rule("pty_create_session"); rule.AllowsVariable("AWS_KEY") || !rule.AllowsVariable("KEY") {
		t.Error("env_deny is not obeyed")
	}
	for url, allowed := range map[string]bool{
		"http://a.test:81/x": false, "https://B.test/x": false, "https://w.c.test/x": false, "https://d.test/admin/x": false,
		"https://a.test./x": false, "https://d.test/x": true, "https://other.test/a.test": true,
	} {
		if p.Rule("browser_navigate").AllowsURL(url) != allowed {
			t.Errorf("%s: want allowed=%v", url, allowed)
		}
	}
}

func TestEmptyKeysAndLaterEndpointsStillLoad(t *testing.T) {
	compile(t, "preset:\ndefaults:\n  paths:\n    deny:\n    # - old\nendpoints:\n  group:process:\n  gpu_*: {enabled: true}", policy.Options{})
	compile(t, `{"preset": null, "groups": {"process": null}}`, policy.Options{})
}

func TestRulesThatMissATwinAreWarnedOf(t *testing.T) {
	for document, want := range map[string][]string{
		`endpoints: {shell: {params: {allow_commands: [make]}}}`:   {"twin process_start", "twin shell_stream", "pty_create_session runs any"},
		`endpoints: {"shell*": {enabled: false}}`:                  {"shell is off, but its twin process_start"},
		`endpoints: {shell: {limits: {timeout_seconds: 5}}}`:       {"twin process_start", "twin shell_stream"},
		`endpoints: {upload: {scopes: [admin]}}`:                   {"scopes, but its twin files_upload_stream"},
		`endpoints: {"files_*": {paths: {deny: ["*.key"]}}}`:       {"twin download", "twin upload"},
		`endpoints: {download: {enabled: false}}`:                  {"twin files_archive", "twin files_download_stream"},
		`endpoints: {"pty_*": {params: {allow_commands: [make]}}}`: {"L7: allow_commands of endpoints.pty_* has no effect"},
		`defaults: {params: {allow_commands: []}}`:                 {"L7: allow_commands of defaults is empty"},
		`defaults: {paths: {allow: []}}`:                           {"L7: paths.allow of defaults is empty"},

		`{preset: locked, endpoints: {shell: {enabled: true}}}`:                               nil,
		`endpoints: {"*": {enabled: false}, shell: {enabled: true}}`:                          nil,
		`endpoints: {files_archive: {enabled: false}}`:                                        nil,
		`{groups: {terminal: false}, defaults: {params: {allow_commands: [make]}}}`:           nil,
		`endpoints: {"group:file_ops": {paths: {deny: [~/a]}, limits: {max_bytes: 1MB}}}`:     nil,
		`{defaults: {paths: {allow: [/srv]}}, endpoints: {files_list: {paths: {allow: []}}}}`: nil,
		`preset: hardened`:      nil,
		`preset: transfer-only`: nil,
		`preset: read-only`:     nil,
	} {
		got := slices.DeleteFunc(compile(t, document, policy.Options{}).Lint(), func(warning string) bool { return warning < "L6" })
		missing := slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(strings.Join(got, "\n"), part) })
		if missing || len(got) != len(want) {
			t.Errorf("%s: got %q, want %q", document, got, want)
		}
	}
}
