package config

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/restriction"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/typo"
)

// This file finds the settings that nothing reads. Each is a warning, so that the files of
// other releases open. One about isolation also stops sandboxes from being created.

// builtInProviders may be configured in a file that a program without them also reads.
var builtInProviders = []string{"local", "microvm", "docker", "kubernetes", "e2b", "alicloud-express"}

// maxWarnings bounds the search through a file. What is left unread then may be about isolation.
const maxWarnings = 200

// otherNames are what people call a built-in provider.
var otherNames = map[string]string{"podman": "docker", "k8s": "kubernetes"}

// CheckIsolation returns an error if a setting that seems to be about isolation is being
// ignored. Call it before creating a sandbox.
func (c *Config) CheckIsolation() error {
	if len(c.ignoredIsolation) == 0 {
		return nil
	}
	return contract.ErrConfig.Errorf("%s", c.ignoredIsolation[0]).
		Suggest("Correct or remove that setting. No sandbox is created while one about isolation is being ignored.")
}

func (c *Config) ignore(aboutIsolation bool, format string, args ...any) {
	warning := fmt.Sprintf(format, args...)
	c.Warnings = append(c.Warnings, warning)
	if aboutIsolation {
		c.ignoredIsolation = append(c.ignoredIsolation, warning)
	}
}

// isolates reports whether a key that abx reads decides where or how a sandbox is confined.
func isolates(name string) bool {
	if strings.HasPrefix(name, "mcp_") {
		return false
	}
	return restriction.Suspected(name, "provider", "namespace", "selector", "lifetime", "context", "host") ||
		name == contract.ConfigDefaultTemplate || name == contract.ConfigServerBinary
}

// NearestProvider returns the provider that an unknown name is a misspelling of, or "".
func NearestProvider(name string) string {
	known := slices.Concat(builtInProviders, provider.Names())
	if slices.Contains(known, name) {
		return ""
	}
	if meant, ok := otherNames[name]; ok {
		return meant
	}
	return typo.Nearest(name, known)
}

func (c *Config) findIgnoredInTOML() {
	readAt := map[string]contract.ConfigKey{}
	for _, name := range Names() {
		key := keyNamed(name)
		for _, place := range tomlPlaces(key) {
			readAt[place] = key
		}
	}
	for _, place := range c.general.keys() {
		if len(c.Warnings) >= maxWarnings {
			c.ignore(true, "%s has more than %d settings that are ignored", c.general.path, maxWarnings)
			return
		}
		at := func() string { return fmt.Sprintf("%s:%d: %s", c.general.path, c.general.lineOf(place), place) }
		key, isRead := readAt[place]
		switch {
		case place == "version":
		case isRead && (key.Secret || key.Name == contract.ConfigHome):
			c.ignore(false, "%s is ignored: this file cannot hold it; set %s instead", at(), key.Variable)
		case isRead:
			// A key has several places, and only the first that is set counts.
			places := tomlPlaces(key)
			first := slices.IndexFunc(places, func(place string) bool { return strings.TrimSpace(c.general.get(place)) != "" })
			if text := c.general.get(place); strings.TrimSpace(text) != "" && text != c.general.get(places[first]) {
				c.ignore(isolates(key.Name), "%s is ignored, since %s says otherwise: keep one of them", at(), places[first])
			}
		default:
			if cure, aboutIsolation := c.judgeUnknown(place); cure != "" {
				c.ignore(aboutIsolation, "%s is ignored: %s", at(), cure)
			}
		}
	}
}

// judgeUnknown takes a place in config.toml that no known key has. The cure is empty if a
// provider may read it all the same.
func (c *Config) judgeUnknown(place string) (cure string, aboutIsolation bool) {
	parts := strings.Split(place, ".")
	underProviders := parts[0] == "providers" && len(parts) > 2
	if underProviders {
		parts = parts[1:]
	}
	owner, leaf := parts[0], parts[len(parts)-1]
	if len(parts) == 2 && hasUndeclaredKeys(owner) {
		return "", false
	}
	if underProviders && !slices.Contains(builtInProviders, owner) && NearestProvider(owner) == "" && !slices.Contains(provider.Names(), owner) {
		return "", false // another program may have this provider
	}

	// The key may be misspelt, or stand in the wrong section, or both.
	if meant := NearestProvider(owner); meant != "" {
		owner = meant
	}
	nearest := typo.Nearest(owner+"."+leaf, Names())
	for _, name := range Names() {
		_, own, _ := strings.Cut(name, ".")
		if nearest == "" && typo.Nearest(leaf, []string{name, own, strings.ReplaceAll(name, ".", "_")}) != "" {
			nearest = name
		}
	}
	if nearest != "" {
		return "did you mean " + spelling(keyNamed(nearest)) + "?", isolates(nearest)
	}
	// The value counts too, as in engine = "runsc" or a list of tables.
	suspected := restriction.Suspected(leaf, "sandbox", "user", "mounts") || restriction.Suspected(strings.Join(parts, ".")+" "+c.general.get(place))
	return "abx has no such setting; `abx config` lists those that it has", suspected
}

// hasUndeclaredKeys reports whether a provider may read keys that this program cannot list.
func hasUndeclaredKeys(name string) bool {
	if slices.ContainsFunc(providerKeys, func(key string) bool { return strings.HasPrefix(key, name+".") }) {
		return false
	}
	if slices.Contains(builtInProviders, name) {
		return !slices.Contains(provider.Names(), name)
	}
	return slices.Contains(provider.Names(), name)
}

// spelling says where a key is set.
func spelling(key contract.ConfigKey) string {
	if key.Secret || key.Section == "" {
		return "the variable " + key.Variable
	}
	return fmt.Sprintf("%s under [%s]", key.Name[strings.IndexByte(key.Name, '.')+1:], key.Section)
}

// findIgnoredVariables looks for misspelt variables, and for a provider's own in the project's file.
func (c *Config) findIgnoredVariables() {
	const prefix = "ABX_"
	keyOf := map[string]string{} // by its variable without the prefix
	var known []string
	for _, name := range Names() {
		if variable, ok := strings.CutPrefix(keyNamed(name).Variable, prefix); ok {
			keyOf[variable], known = name, append(known, variable)
		}
	}
	checkSpelling := func(variable, where string) {
		typed, ours := strings.CutPrefix(variable, prefix)
		if !ours || keyOf[typed] != "" {
			return
		}
		if nearest := typo.Nearest(typed, known); nearest != "" {
			c.ignore(isolates(keyOf[nearest]), "%s in %s is ignored: did you mean %s?", variable, where, prefix+nearest)
		}
	}
	for _, entry := range os.Environ() {
		if variable, text, _ := strings.Cut(entry, "="); text != "" {
			checkSpelling(variable, "the environment")
		}
	}
	for _, variable := range c.user.keys() {
		checkSpelling(strings.ToUpper(variable), c.user.path)
	}
	if c.project.path == c.user.path {
		return
	}
	for _, name := range providerKeys {
		variable := keyNamed(name).Variable
		if text := c.project.get(variable); text != "" && text != c.Get(name) {
			inUse := strings.HasPrefix(name, c.Get(contract.ConfigProvider)+".")
			c.ignore(inUse && restriction.Suspected(name), "%s in %s is ignored: set it in the environment or with `abx config set`", variable, c.project.path)
		}
	}
}
