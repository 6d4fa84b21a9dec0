package manifest

import (
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/typo"
)

var (
	idPattern    = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`)
	fieldPattern = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
	namePattern  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// takenIDs are the built-in providers, and words with another meaning where a provider is named. A
// plugin's settings are variables named after its id, so the first words of abx's own are here too.
var takenIDs = []string{
	"local", "microvm", "docker", "podman", "kubernetes", "e2b", "default", "all", "none", "builtin", "core", "transport", "providers",
	"abx", "alicloud", "shortcuts", "sandbox", "serve", "server", "llm", "mcp", "http", "template",
}

// containerEdition is in the original's catalogue, and is the one plugin with its vendor's prefix.
const containerEdition = "alicloud-container"

var protocols = map[Kind]string{REST: "e2b-rest/1", Exec: "epp/1", Node: "node/1"}

// IsID reports whether text has the form of a plugin's id.
func IsID(text string) bool { return len(text) >= 2 && len(text) <= 40 && idPattern.MatchString(text) }

func (m *Manifest) checkIdentity() error {
	id := m.Provider.ID
	switch {
	case m.Version != 1:
		return invalid("manifest_version is %d, and this abx reads version 1", m.Version)
	case !IsID(id):
		return invalid("[provider] id %q is not 2 to 40 lower-case letters, digits and single dashes", id)
	case slices.Contains(takenIDs, id) || strings.HasPrefix(id, "abx-") || strings.HasPrefix(id, "shortcuts") || strings.HasPrefix(id, "alicloud-") && id != containerEdition:
		return contract.ErrProviderConflict.Errorf("the id %q is reserved, or is that of a provider which abx has built in", id).
			Suggest("Use the built-in provider, or change [provider] id.")
	case strings.TrimSpace(m.Provider.Version) == "":
		return invalid("[provider] version is missing")
	}
	return nil
}

func (m *Manifest) checkRuntime() error {
	r := m.Runtime
	switch protocol, isKnown := protocols[r.Kind]; {
	case !isKnown:
		return invalid("[runtime] kind is %q, and not exec, node or rest", r.Kind)
	case m.Compat.Protocol != protocol:
		return contract.ErrPluginVersion.Errorf("[compat] protocol is %q, and for the kind %s this abx speaks %s", m.Compat.Protocol, r.Kind, protocol)
	case min(r.StartupTimeoutMS, r.CallTimeoutMS) < 0 || max(r.StartupTimeoutMS, r.CallTimeoutMS) > 3_600_000:
		return invalid("[runtime] has a timeout that is not between 0 and an hour")
	}
	switch r.Kind {
	case Exec:
		return checkCommand(r.Command)
	case Node:
		if !filepath.IsLocal(r.Entry) {
			return invalid("[runtime] entry %q is not a file inside the plugin", r.Entry)
		}
	case REST:
		if scheme := m.Endpoint.Auth.Scheme; scheme != "" && scheme != "bearer" && scheme != "header" {
			return invalid("[endpoint] auth.scheme is %q, and not bearer or header", scheme)
		}
		if len(m.Commands.Entries) > 0 {
			return invalid("[commands] needs a program, which the kind rest does not have")
		}
	}
	return nil
}

func checkCommand(command []string) error {
	if len(command) == 0 || command[0] == "" || strings.Contains(strings.Join(command, ""), "\x00") {
		return invalid(`[runtime] command must be a list of words, such as ["python3", "./provider.py"]`)
	}
	if slices.Contains([]string{".bat", ".cmd", ".ps1"}, strings.ToLower(path.Ext(command[0]))) {
		return invalid("[runtime] command %q needs a shell: name a program, or an interpreter and a script", command[0])
	}
	for _, word := range command {
		if (strings.HasPrefix(word, "./") || strings.HasPrefix(word, "../")) && !filepath.IsLocal(word) {
			return invalid("[runtime] command names %q, which is outside the plugin", word)
		}
	}
	return nil
}

func (m *Manifest) checkFeatures() error {
	var known []string
	for _, f := range []Feature{Lifecycle, Timeout, Pause, Run, Stream, Processes, Terminal, Files, Watch, Transfer, Code, Ports} {
		known = append(known, string(f))
	}
	for _, declared := range m.Features.Supported {
		if meant := typo.Nearest(string(declared), known); meant != "" && meant != string(declared) {
			return invalid("[features] supported has %q; did you mean %q?", declared, meant)
		}
	}
	if !m.Has(Lifecycle) {
		return invalid("[features] supported lacks %s, without which there is no sandbox", Lifecycle)
	}
	return nil
}

func (m *Manifest) checkSettings() error {
	for _, name := range m.Core.Inherit {
		if !slices.Contains(SharedSettings, name) {
			return invalid("[core] inherit has %q, and may have only %s", name, strings.Join(SharedSettings, ", "))
		}
	}
	variables := slices.Clone(m.Security.EnvPassthrough)
	for _, name := range slices.Sorted(maps.Keys(m.Config.Fields)) {
		if err := m.checkField(name, m.Config.Fields[name]); err != nil {
			return err
		}
		variables = append(variables, m.Config.Fields[name].Env...)
	}
	for _, variable := range variables {
		isOthers := slices.ContainsFunc([]string{"ABX_", "E2B_", "ALICLOUD_"}, func(prefix string) bool { return strings.HasPrefix(strings.ToUpper(variable), prefix) })
		if isOthers || !namePattern.MatchString(variable) {
			return invalid("it asks for the variable %q, which is malformed or belongs to abx or to another provider", variable)
		}
	}
	for _, name := range slices.Concat(m.Auth.AnyOf...) {
		if _, isField := m.Config.Fields[name]; !isField && !slices.Contains(m.Core.Inherit, name) {
			return invalid("[auth] any_of has %q, which is neither a field nor inherited", name)
		}
	}
	return nil
}

func (m *Manifest) checkField(name string, field Field) error {
	switch {
	case !fieldPattern.MatchString(name):
		return invalid("[config.fields] %q is not lower-case letters, digits and underscores", name)
	case !slices.Contains([]string{"", "string", "int", "float", "bool", "enum", "path", "url", "csv"}, field.Type):
		return invalid("[config.fields.%s] type is %q, and not string, int, float, bool, enum, path, url or csv", name, field.Type)
	case field.Type == "enum" && len(field.Choices) == 0:
		return invalid("[config.fields.%s] is an enum without choices", name)
	}
	// With the id e2b-api, a field named key would be ABX_E2B_API_KEY.
	variable := Variable(m.Provider.ID, name)
	if slices.ContainsFunc(contract.ConfigKeys(), func(key contract.ConfigKey) bool { return key.Variable == variable }) || strings.HasPrefix(variable, "ABX_SERVE") {
		return invalid("[config.fields.%s] would be read from %s, which is one of abx's own settings", name, variable)
	}
	return nil
}

// Variable returns the one that sets a plugin's field.
func Variable(id, field string) string {
	return "ABX_" + strings.ToUpper(strings.ReplaceAll(id, "-", "_")+"_"+field)
}

func (m *Manifest) checkTemplate() error {
	switch t := m.Template; {
	case t == nil:
	case t.BaseImage == "" || t.Workdir == "" || t.Arch == "":
		return invalid("[template] needs base_image, workdir and arch")
	case t.ServerStart != "image_cmd" && t.ServerStart != "platform_start_cmd":
		return invalid("[template] server_start is %q, and not image_cmd or platform_start_cmd", t.ServerStart)
	}
	return nil
}
