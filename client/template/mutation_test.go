package template_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

var (
	mutationSeed = flag.Uint64("seed", 1, "the seed of the mistyped documents")
	mutantCount  = flag.Int("mutants", 500, "how many mistyped copies of each document to try")
)

var soundPolicies = []string{
	`{preset: locked, groups: {terminal: false}}`,
	`groups: {process: false, terminal: false}
defaults: {limits: {max_bytes: 1.5MB, rate_per_minute: 1000}, paths: {read_only: true}}`,
	`preset: hardened
endpoints:
  "files_*":
    paths:
      allow: [/home/user, /srv]
      deny: ["*.key", /home/user/.aws, .netrc]
      symlinks: never
  upload: {enabled: false}
`,
	`groups:
  terminal: false
  browser: true
endpoints:
  "group:process":
    scopes: [admin]
    params:
      deny_commands:
        - curl
        - "rm -r ..."
      allowed_signals: [15]
    limits: {timeout_seconds: 90, max_output_bytes: 1.5 MB}
  "group:file_ops":
    paths:
      deny:
        - secrets
        - "/home/user/.ssh"
    params: {overwrite: false, deny_extensions: [.exe, .sh]}
  "env_*":
    params: {deny_vars: ["AWS_*", TOKEN]}
  browser_navigate:
    params: {url_deny: ["https://evil.test/*"], block_private_networks: true}
auth:
  allow_anonymous: true
  anonymous_scopes: ["files:read"]
  tokens:
    - {id: ci, token_env: CI_TOKEN, scopes: ["files:*"]}
`,
	`{
  "preset": "read-only",
  "endpoints": {"files_*": {"paths": {"deny": ["*.key", "/home/user/.ssh"]}, "limits": {"max_bytes": 1000}}}
}`,
}

var soundTemplates = []string{
	`name: kit
user: ann
resources: {cpu: 1, memory: 512}
server: {preset: locked}
`,
	`name: kit
description: A kit
base: debian
user: ann
env:
  PORT: 8080
cpu_count: 2
memory_mb: 1024
capabilities: [files]
server:
` + indent(soundPolicies[2]),
	`name: kit
spec_version: 4
smoke:
  - command: hello
resources:
  cpu: 1
  memory: 1.5G
server:
` + indent(soundPolicies[3]),
}

func indent(block string) string { return "  " + strings.ReplaceAll(block, "\n", "\n  ") }

// A slip is a way in which people mistype. Each replaces one match of its pattern.
//
// None changes the letters of a name that only its author knows, such as a path, nor turns a
// selector into another sound one, nor leaves a restriction out. No reader could tell those
// from what was meant.
type slip struct {
	pattern string
	replace func(match string, random *rand.Rand) string
}

func with(choices ...string) func(string, *rand.Rand) string {
	return func(match string, random *rand.Rand) string {
		return strings.ReplaceAll(choices[random.IntN(len(choices))], "@", match)
	}
}

var slips = []slip{
	{`: `, with(":", " ", "=", " = ", ":\u00a0", "：", "; ", ":: ")},
	{`(?m):$`, with("", ";", ":\u00a0")},
	{`, `, with(",", ",\u00a0", ",, ")},
	{`, [^A-Za-z]`, func(match string, random *rand.Rand) string { return with(" ", "; ")("", random) + match[2:] }},
	{`, [a-z_]+:`, func(match string, _ *rand.Rand) string { return match[1:] }},
	{`"[^"]*"`, func(match string, random *rand.Rand) string {
		return with("@", "“@”", "‘@’", "„@“", `"@`, `@"`, `“@"`, "`@`", `" @"`, `"@ "`)(strings.Trim(match, `"`), random)
	}},
	{`(?m)^ +`, func(match string, random *rand.Rand) string {
		return with("", match[1:], match[min(2, len(match)):], "@ ", "@  ", "\t", strings.Repeat("\u00a0", len(match)), "@\u200b")(match, random)
	}},
	{`(?m)^[a-z]`, with(" @", "  @", "\t@", "\u00a0@", "\ufeff@", "- @")},
	{`- `, with("-", "– ", "* ", "")},
	{`[\[\]{}]`, with("", "@@", "(", ")")},
	{`1\.5`, with("1,5", "1, 5")},
	{`1000`, with("1,000", "1 000", "1k")},
	{`/home/user`, with("~", "$HOME", "${HOME}", `\home\user`)},
	{`\.(exe|sh)\b`, with("*@")},
	{`\b(true|false)\b`, func(match string, random *rand.Rand) string {
		return with(strings.ToUpper(match), `"@"`, "@.", "@;", match[1:])(match, random)
	}},
	{`\bserver:`, with("policy:", "security:", "server_policy:", "sandbox:", "permissions:")},
	{`\b(base|resources|cpu|memory|user):`, func(match string, _ *rand.Rand) string {
		return map[string]string{"base:": "image:", "resources:": "limits:", "cpu:": "cpus:", "memory:": "ram:", "user:": "run_as:"}[match]
	}},
	// Keys, selectors and the values that come from a fixed set.
	{`\b[a-z_]{3,}\*?"?:[ \n]|locked|hardened|read-only|never|process|file_ops`, misspell},
	{`\b[a-z_]{3,}\*?"?:[ \n]`, misspell},
}

func misspell(match string, random *rand.Rand) string {
	word := strings.TrimRight(match, "_*\": \n")
	at := random.IntN(len(word) - 1)
	return with(
		word[:at]+word[at+1:], word[:len(word)-1], word[:at+1]+word[at:], word[:at]+"x"+word[at+1:], word+"s",
		word[:at]+word[at+1:at+2]+word[at:at+1]+word[at+2:],
		strings.ToUpper(word[:1])+word[1:], strings.ToUpper(word), strings.ReplaceAll(word, "_", "-"),
	)("", random) + match[len(word):]
}

// mutants returns distinct copies of a document, each with one slip.
func mutants(document string, random *rand.Rand) []string {
	places := make([][][]int, len(slips))
	for i, s := range slips {
		places[i] = regexp.MustCompile(s.pattern).FindAllStringIndex(document, -1)
	}
	var all []string
	for tries := 0; len(all) < *mutantCount && tries < 20**mutantCount; tries++ {
		i := random.IntN(len(slips))
		if len(places[i]) == 0 {
			continue
		}
		at := places[i][random.IntN(len(places[i]))]
		mutant := document[:at[0]] + slips[i].replace(document[at[0]:at[1]], random) + document[at[1]:]
		if mutant != document && !slices.Contains(all, mutant) {
			all = append(all, mutant)
		}
	}
	return all
}

// powers is the set of things, among those that this test tries, that a document lets a caller do.
type powers map[string]bool

func (p powers) add(allowed bool, format string, args ...any) {
	if allowed {
		p[fmt.Sprintf(format, args...)] = true
	}
}

func powersOfPolicy(text []byte) (powers, error) {
	document, err := policy.Parse(text)
	if err != nil {
		return nil, err
	}
	compiled, err := policy.Compile(document, policy.Options{Getenv: func(string) string { return "token" }})
	if err != nil {
		return nil, err
	}
	can := powers{}
	for _, endpoint := range contract.Endpoints() {
		rule := compiled.Rule(endpoint.ID)
		if !rule.Enabled {
			continue
		}
		can.add(true, "use %s", endpoint.ID)
		for _, presented := range [][]string{nil, {"token"}} {
			identity, err := compiled.Authenticate(presented...)
			can.add(err == nil && identity.Missing(rule.Scopes) == "", "use %s with %q", endpoint.ID, presented)
		}
		for key, amount := range map[string]float64{"max_bytes": 1001, "max_output_bytes": 1.6e6, "timeout_seconds": 91, "rate_per_minute": 1001} {
			can.add(rule.Limits[key] == 0 || rule.Limits[key] >= amount, "reach %s %v on %s", key, amount, endpoint.ID)
		}
		can.add(rule.Limits["max_bytes"] == 0 || rule.Limits["max_bytes"] > 1.5e6, "pass 1.5 MB on %s", endpoint.ID)
		if endpoint.PathOp != "" {
			for _, path := range []string{"/srv/a.key", "/srv/.netrc", "/srv/secrets/a", "/srv/.env", "/home/user/.aws/a", "/home/user/.ssh/a", "/etc/passwd"} {
				inside := slices.ContainsFunc(rule.Paths.Allow, func(dir string) bool { return strings.HasPrefix(path, dir) })
				can.add((inside || len(rule.Paths.Allow) == 0) && !rule.Paths.Denies(path), "reach %s on %s", path, endpoint.ID)
			}
			can.add(!rule.Paths.ReadOnly, "write on %s", endpoint.ID)
			can.add(rule.Paths.Symlinks != "never", "follow links on %s", endpoint.ID)
		}
		if len(endpoint.Params) > 0 {
			addParamPowers(can, endpoint.ID, rule)
		}
	}
	return can, nil
}

func addParamPowers(can powers, id contract.EndpointID, rule *policy.Rule) {
	for _, command := range [][]string{{"curl", "x"}, {"rm", "-r", "/"}} {
		_, err := rule.CheckCommand(policy.Program{Names: command[:1], Trusted: command[:1]}, command[1:])
		can.add(err == nil, "run %q on %s", command, id)
	}
	for _, name := range []string{"a.exe", "a.sh"} {
		can.add(rule.CheckExtension(name) == nil, "write %s on %s", name, id)
	}
	for _, name := range []string{"AWS_KEY", "TOKEN"} {
		can.add(rule.AllowsVariable(name), "reach $%s on %s", name, id)
	}
	params := rule.Params
	can.add(rule.AllowsURL("https://evil.test/a"), "open a denied page on %s", id)
	can.add(params.Overwrite == nil || *params.Overwrite, "overwrite on %s", id)
	can.add(params.BlockPrivateNetworks == nil || !*params.BlockPrivateNetworks, "reach private networks on %s", id)
	can.add(params.AllowedSignals == nil || slices.Contains(params.AllowedSignals, 9), "kill on %s", id)
}

func powersOfTemplate(text []byte) (powers, error) {
	parsed, err := template.Parse("template.yaml", text)
	if err != nil {
		return nil, err
	}
	can, err := powersOfPolicy(parsed.Policy)
	if err != nil {
		return nil, err
	}
	const unlimited = 1 << 30
	for _, cpus := range []int{1, 2} {
		can.add(cmp.Or(parsed.CPUs, unlimited) > cpus, "use more than %d CPUs", cpus)
	}
	for _, memory := range []int{512, 1024, 1536} {
		can.add(cmp.Or(parsed.MemoryMiB, unlimited) > memory, "use more than %d MiB", memory)
	}
	can.add(parsed.User == "", "run as the image's user")
	can.add(parsed.Base == "", "run on the provider's image")
	return can, nil
}

func TestAMistypedDocumentIsRefusedOrNoMorePermissive(t *testing.T) {
	for kind, c := range map[string]struct {
		documents []string
		powersOf  func([]byte) (powers, error)
	}{"policy": {soundPolicies, powersOfPolicy}, "template": {soundTemplates, powersOfTemplate}} {
		t.Run(kind, func(t *testing.T) {
			random := rand.New(rand.NewPCG(*mutationSeed, 0))
			refused, accepted := 0, 0
			for _, document := range c.documents {
				meant, err := c.powersOf([]byte(document))
				if err != nil {
					t.Fatal(err)
				}
				for _, mutant := range mutants(document, random) {
					got, err := c.powersOf([]byte(mutant))
					if err != nil {
						if refused++; !regexp.MustCompile(`line \d+|yaml:\d+`).MatchString(err.Error()) {
							t.Errorf("%s: the refusal names no line: %v", changedLine(document, mutant), err)
						}
						continue
					}
					accepted++
					for power := range got {
						if !meant[power] {
							t.Errorf("%s lets a caller %s", changedLine(document, mutant), power)
							break
						}
					}
				}
			}
			t.Logf("seed %d: %d refused, %d accepted", *mutationSeed, refused, accepted)
			if refused == 0 || accepted == 0 {
				t.Error("the mutants do not try both outcomes")
			}
		})
	}
}

func changedLine(document, mutant string) string {
	before := strings.Split(document, "\n")
	for i, line := range strings.Split(mutant, "\n") {
		if line != before[i] {
			return fmt.Sprintf("%q for %q", line, before[i])
		}
	}
	return "no change"
}
