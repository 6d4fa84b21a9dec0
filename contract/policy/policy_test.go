package policy_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

func compile(t *testing.T, text string, options policy.Options) *policy.Policy {
	t.Helper()
	document, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	p, err := policy.Compile(document, options)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestPrecedence(t *testing.T) {
	browser := policy.Options{EnabledGroups: []string{" browser ", ""}}
	agents := policy.Options{Groups: map[contract.Group]bool{"agents": true}}
	for _, c := range []struct {
		document   string
		options    policy.Options
		id         contract.EndpointID
		disabledBy string
	}{
		{`{}`, policy.Options{}, "shell", ""},
		{`{}`, policy.Options{}, "code_run", "default:opt-in:dev_tools"},
		{`{groups: {process: false}, endpoints: {shell: {enabled: true}}}`, policy.Options{}, "shell", ""},
		{`{groups: {process: false}, endpoints: {shell: {enabled: true}}}`, policy.Options{}, "shell_stream", "policy:groups.process"},
		{`endpoints: {"*": {enabled: false}, "files_*": {enabled: true}}`, policy.Options{}, "files_list", "policy:endpoints.*"},
		{`endpoints: {"*": {enabled: false}}`, policy.Options{}, "capabilities", ""},
		{`endpoints: {"*": {enabled: true}}`, policy.Options{}, "browser_pdf", ""},
		{`endpoints: {"group:system": {enabled: false}}`, policy.Options{}, "ports", "policy:endpoints.group:system"},
		{`defaults: {enabled: true}`, policy.Options{}, "browser_pdf", "default:opt-in:browser"},
		{`defaults: {enabled: false}`, policy.Options{}, "shell", "policy:defaults"},
		{`groups: {browser: false}`, browser, "browser_pdf", ""},
		{`{preset: locked, groups: [system]}`, policy.Options{}, "ports", "preset:locked:endpoints.*"},
		{`preset: locked`, policy.Options{}, "run_command", ""},
		{`preset: locked`, policy.Options{Preset: "read-only"}, "shell", "preset:read-only:groups.process"},
		{`preset: transfer-only`, policy.Options{}, "download", ""},
		{`preset: read-only`, agents, "agents_responses_create", "preset:read-only:groups.agents"},
		{`preset: hardened`, agents, "agents_sessions_create", "preset:hardened:groups.agents"},
		{`preset: hardened`, policy.Options{}, "env_set", "preset:hardened:endpoints.env_set"},
		{`{}`, policy.Options{Groups: map[contract.Group]bool{"terminal": false}}, "pty_connect", "code:enable_group:terminal"},
		{`groups: [terminal]`, policy.Options{Groups: map[contract.Group]bool{"terminal": false}}, "pty_connect", ""},
	} {
		rule := compile(t, c.document, c.options).Rule(c.id)
		if rule.DisabledBy != c.disabledBy || rule.Enabled != (c.disabledBy == "") {
			t.Errorf("%s: %s is enabled=%v by %q, want %q", c.document, c.id, rule.Enabled, rule.DisabledBy, c.disabledBy)
		}
	}
}

const merged = `
defaults:
  limits: {max_bytes: 1.5kib, rate_per_minute: 5}
  params: {deny_extensions: [.exe]}
  scopes: [everything]
endpoints:
  "files_upload*": {paths: {allow: [/b], deny: [b]}}
  "files_*": {paths: {allow: [/a], deny: [a]}, params: {deny_extensions: [.sh], overwrite: no}}
  pty_create_session: {params: {shells: []}}
`

func TestMerge(t *testing.T) {
	p := compile(t, merged, policy.Options{})
	got, _ := json.Marshal(p.Rule("files_upload_stream"))
	want := `{"enabled":true,"scopes":["everything"],"audit":"deny","paths":{"allow":["/b"],"deny":["a","b"],"read_only":false,"symlinks":"within"},` +
		`"limits":{"max_bytes":1536,"rate_per_minute":5},"params":{"overwrite":false,"deny_extensions":[".exe",".sh"]}}`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if rule := p.Rule("shell"); len(rule.Limits) != 1 || rule.Params.DenyExtensions != nil {
		t.Errorf("shell took what is not for it: %+v", rule)
	}
	if rule := p.Rule("health"); len(rule.Limits)+len(rule.Scopes) != 0 {
		t.Errorf("health can be made to fail: %+v", rule)
	}
	if p.Rule("pty_create_session").Params.Shells == nil {
		t.Error("an empty list of shells became unset")
	}
}

func TestSavedForms(t *testing.T) {
	want := compile(t, merged, policy.Options{}).Revision
	document, _ := policy.Parse([]byte(merged))
	indented, _ := json.MarshalIndent(document, "\t", "\t")
	for name, text := range map[string]string{
		"CRLF":          strings.ReplaceAll(merged, "\n", "\r\n"),
		"BOM":           "\ufeff" + merged,
		"JSON":          string(indented),
		"JSON with BOM": "\ufeff\t" + string(indented) + "\r\n",
	} {
		if got := compile(t, text, policy.Options{}).Revision; got != want {
			t.Errorf("%s gives another policy", name)
		}
	}
	compile(t, `{"description": "\ud83d\ude00"}`, policy.Options{})
	if empty := compile(t, "", policy.Options{}); empty.Revision != "2430f1a2ad2982d0" || empty.Configured {
		t.Errorf("the empty policy is %s, configured=%v", empty.Revision, empty.Configured)
	}
}

var badDocuments = map[string]string{
	"groups:\n\tbrowser: true":                              "not tabs",
	"preset:\u00a0locked\nversion: 1":                       "no-break space",
	"```yaml\npreset: locked\n```":                          "remove the ```",
	"// mine\n{\n\"version\": 1}":                           "a comment starts with #",
	"{\n\"endpoint\": {}}":                                  `line 2: endpoint: unknown key "endpoint"; did you mean "endpoints"?`,
	`endpoints: {shel: {}}`:                                 `did you mean "shell"?`,
	`preset: Locked`:                                        `did you mean "locked"?`,
	`groups: {core: false}`:                                 `groups.core: the core group cannot`,
	`groups: [browsers]`:                                    `groups.0: unknown group`,
	`version: 2`:                                            `version 1 only`,
	`base_dir: work`:                                        `absolute path`,
	`endpoints: {shell: {limits: {max_bytes: 1}}}`:          `endpoints.shell.limits.max_bytes: shell does not take`,
	`endpoints: {ports: {paths: {}}}`:                       `no path rules`,
	`endpoints: {shell: {params: {overwrite: true}}}`:       `does not take this param`,
	`defaults: {limits: {max_bytes: 3 parsecs}}`:            `must be a size`,
	`defaults: {limits: {rate_per_minute: 0}}`:              `above zero`,
	`defaults: {enabled: "false"}`:                          `true or false`,
	`defaults: {scopes: ["Files:read"]}`:                    `is no scope`,
	`defaults: {params: {allow_commands: ["a 'b"]}}`:        `unclosed`,
	`auth: {tokens: [{id: anonymous}]}`:                     `"anonymous" is built in`,
	`auth: {tokens: [{id: sandbox}]}`:                       `"sandbox" is built in`,
	`auth: {tokens: [{id: a, scopes: []}]}`:                 `exactly one of`,
	`auth: {tokens: [{id: a, scopes: [], token: hunter2}]}`: `auth.tokens.0.token: unknown key`,
	`{"preset": "locked", "preset": "default"}`:             `appears twice`,
	`{"preset": `:                                           `neither JSON nor YAML`,
	"groups: [browser]\n---\npreset: locked":                `line 2: a second document`,
	`[]`:                                                    `must be a map`,
}

func TestBadDocuments(t *testing.T) {
	for text, want := range badDocuments {
		_, err := policy.Parse([]byte(text))
		if !errors.Is(err, contract.ErrPolicyInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestTokens(t *testing.T) {
	const tokens = `auth: {tokens: [{id: ci, token_env: CI_TOKEN, scopes: ["files:*"]},
  {id: admin, scopes: ["*"], token_sha256: 2BB80D537B1DA3E38BD30361AA855686BDE0EACD7162FEF6A25FE97BF527A25B}]}`
	set := func(string) string { return "from-env" }
	unset := func(string) string { return "" }
	for _, c := range []struct {
		document  string
		options   policy.Options
		presented []string
		want      string
	}{
		{`{}`, policy.Options{}, []string{"anything"}, "anonymous"},
		{`{}`, policy.Options{Token: "t"}, nil, ""},
		{`{}`, policy.Options{Token: "t"}, []string{"wrong", "t"}, "server"},
		{`auth: {allow_anonymous: true}`, policy.Options{Token: "t"}, nil, "anonymous"},
		{`auth: {allow_anonymous: true}`, policy.Options{Token: "t"}, []string{"wrong"}, ""},
		{tokens, policy.Options{Token: "t", Getenv: set}, []string{"t"}, ""},
		{tokens, policy.Options{Getenv: set}, []string{"from-env"}, "ci"},
		{tokens, policy.Options{Getenv: set}, []string{"secret"}, "admin"},
		{tokens, policy.Options{OwnerToken: "o", Getenv: unset}, []string{"o"}, "sandbox"},
		{tokens, policy.Options{OwnerToken: "o", Getenv: unset}, []string{""}, ""},
	} {
		identity, err := compile(t, c.document, c.options).Authenticate(c.presented...)
		if identity.ID != c.want || errors.Is(err, contract.ErrUnauthorized) != (c.want == "") {
			t.Errorf("%q is %q (%v), want %q", c.presented, identity.ID, err, c.want)
		}
	}
	document, _ := policy.Parse([]byte(tokens))
	if _, err := policy.Compile(document, policy.Options{Getenv: unset}); err == nil || !strings.Contains(err.Error(), "CI_TOKEN") {
		t.Errorf("an empty token_env gives %v", err)
	}
	if missing := (policy.Identity{Scopes: []string{"files:*"}}).Missing([]string{"core:read", "files:read", "process:run"}); missing != "process:run" {
		t.Errorf("missing %q", missing)
	}
}

func TestLint(t *testing.T) {
	for document, want := range map[string][]string{
		`{}`: nil,
		`endpoints: {upload: {paths: {allow: [/]}}}`:                                                {"L1", "L2", "L6"},
		`{groups: {process: false}, endpoints: {upload: {paths: {deny: [x]}}}}`:                     {"L6"},
		`endpoints: {upload: {params: {overwrite: false}}}`:                                         {"L4", "L6"},
		`auth: {tokens: [{id: a, token_env: A, scopes: ["*"]}, {id: b, token_env: B, scopes: []}]}`: {"L3"},
	} {
		var got []string
		for _, warning := range compile(t, document, policy.Options{}).Lint() {
			got = append(got, warning[:2])
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", document, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(merged)
	f.Add("defaults: &a {paths: *a}")
	for text := range badDocuments {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		document, err := policy.Parse([]byte(text))
		if err != nil {
			return
		}
		normal, err := json.Marshal(document)
		if err != nil {
			t.Fatal(err)
		}
		first, second := compile(t, text, policy.Options{}), compile(t, string(normal), policy.Options{})
		if first.Revision != second.Revision || !reflect.DeepEqual(first.Rule("shell"), second.Rule("shell")) {
			t.Fatalf("the normal form %s means something else", normal)
		}
	})
}
