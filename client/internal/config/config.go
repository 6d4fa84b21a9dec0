// Package config resolves the client's settings from their layers, and
// remembers where each value came from.
package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// Layer is where a value came from.
type Layer string

// The layers, strongest first.
const (
	Override Layer = "override"
	Environ  Layer = "environ"
	Dotenv   Layer = "dotenv"
	TOML     Layer = "toml"
	Derived  Layer = "derived"
	Default  Layer = "default"
)

// Value is a resolved key.
type Value struct {
	Key   contract.ConfigKey
	Text  string
	Layer Layer
	// File is set for Dotenv and TOML.
	File string
}

// Source names where the value came from, for a message.
func (v Value) Source() string {
	switch v.Layer {
	case Environ:
		return "the variable " + v.Key.Variable
	case Dotenv:
		return v.Key.Variable + " in " + v.File
	case TOML:
		return v.Key.Name + " in " + v.File
	}
	return "the setting " + v.Key.Name
}

// Sources are the layers that only some programs have.
type Sources struct {
	// Override gives arguments and flags. It may be nil.
	Override func(key string) string
	// ProjectFile is the CLI's ./.env, and empty elsewhere.
	ProjectFile string
}

// Config is the resolved configuration.
type Config struct {
	// Warnings say which settings were ignored.
	Warnings []string

	// ignoredIsolation holds the warnings that stop a sandbox from being created.
	ignoredIsolation []string

	override               func(string) string
	project, user, general file
	values                 map[string]Value
}

// Load resolves every key. With a value that does not parse it returns an
// error that names the source, and a Config that is still good for showing and
// mending.
func Load(sources Sources) (*Config, error) {
	c := &Config{override: sources.Override, values: map[string]Value{}}
	home, err := expandHome(c.lookup(keyNamed(contract.ConfigHome), false).Text)
	if err != nil {
		return c, err
	}
	var userErr, generalErr error
	c.user, userErr = readDotenv(filepath.Join(home, dotenvName))
	c.general, generalErr = readTOML(filepath.Join(home, tomlName))
	problem := cmp.Or(userErr, generalErr)
	if sources.ProjectFile != "" {
		// The file may be another tool's, in a syntax of its own.
		if c.project, err = readDotenv(sources.ProjectFile); err != nil {
			c.Warnings = append(c.Warnings, contract.AsError(err).Message+"; the file is ignored")
		}
	}
	for _, key := range contract.ConfigKeys() {
		value := c.resolve(key)
		if key.Name == contract.ConfigHome {
			value.Text = home
		}
		text, err := Normalize(value)
		if problem = cmp.Or(problem, err); err == nil {
			value.Text = text
		}
		c.values[key.Name] = value
	}
	c.derive()
	c.findIgnoredInTOML()
	c.findIgnoredVariables()
	return c, problem
}

// resolve looks a key up, and keeps the project's file from taking liberties.
func (c *Config) resolve(key contract.ConfigKey) Value {
	value := c.lookup(key, true)
	if !c.fromProject(value) {
		return value
	}
	if key.Trusted {
		trusted := c.lookup(key, false)
		wantsOtherProvider := key.Name == contract.ConfigProvider && !strings.EqualFold(value.Text, cmp.Or(trusted.Text, defaultProvider()))
		c.ignore(wantsOtherProvider, "%s is ignored: set it in the environment or with `abx config set`", value.Source())
		return trusted
	}
	for _, name := range key.Receives {
		if secret := c.lookup(keyNamed(name), true); secret.Text != "" && !c.fromProject(secret) {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s is ignored, since %s would be sent there: set both in one place", value.Source(), secret.Source()))
			return c.lookup(key, false)
		}
	}
	return value
}

func (c *Config) fromProject(v Value) bool {
	return v.Layer == Dotenv && v.File == c.project.path && v.File != c.user.path
}

func (c *Config) lookup(key contract.ConfigKey, withProject bool) Value {
	var candidates []Value
	add := func(text string, layer Layer, path string) {
		text = strings.TrimSpace(text)
		// No shell has expanded what a file holds. Without a home, the path fails where it is used.
		if !key.Secret && strings.HasPrefix(text, "~/") {
			expanded, _ := expandHome(text)
			text = cmp.Or(expanded, text)
		}
		candidates = append(candidates, Value{key, text, layer, path})
	}
	if c.override != nil {
		add(c.override(key.Name), Override, "")
	}
	add(os.Getenv(key.Variable), Environ, "")
	if withProject {
		add(c.project.get(key.Variable), Dotenv, c.project.path)
	}
	add(c.user.get(key.Variable), Dotenv, c.user.path)
	if !key.Secret {
		for _, place := range tomlPlaces(key) {
			add(c.general.get(place), TOML, c.general.path)
		}
	}
	if i := slices.IndexFunc(candidates, func(v Value) bool { return v.Text != "" }); i >= 0 {
		return candidates[i]
	}
	return Value{Key: key, Text: key.Default, Layer: Default}
}

// tomlPlaces lists where config.toml may hold a key. The first that is set counts.
func tomlPlaces(key contract.ConfigKey) []string {
	switch {
	case strings.Contains(key.Name, "."):
		return []string{"providers." + key.Name, key.Name}
	case key.Name == contract.ConfigRegion:
		return []string{"providers.alicloud-express." + key.Name, key.Section + "." + key.Name, "core." + key.Name, key.Name}
	}
	return []string{cmp.Or(key.Section, "transport") + "." + key.Name, "core." + key.Name, key.Name, "transport." + key.Name}
}

func (c *Config) derive() {
	fill := func(name, text string) {
		if value := c.values[name]; value.Text == "" {
			c.values[name] = Value{Key: value.Key, Text: text, Layer: Derived}
		}
	}
	fill(contract.ConfigProvider, defaultProvider())
	fill(contract.ConfigTemplateDir, filepath.Join(c.Get(contract.ConfigHome), "templates"))
	// Whoever names another control plane for one run does not want its sandboxes looked for in the cloud.
	if layer := c.values[contract.ConfigSandboxBaseURL].Layer; layer != Override && layer != Environ {
		domain := c.Get(contract.ConfigRegion) + ".e2b.fc.aliyuncs.com"
		fill(contract.ConfigSandboxBaseURL, "https://api."+domain)
		fill(contract.ConfigSandboxDomain, domain)
	}
}

func defaultProvider() string {
	if runtime.GOOS == "linux" {
		return "local"
	}
	return "docker"
}

func expandHome(dir string) (string, error) {
	if dir == "~" || strings.HasPrefix(dir, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", contract.ErrConfig.Errorf("there is no home directory: %w", err).Suggest("Set ABX_HOME to a directory of your own.")
		}
		dir = home + dir[1:]
	}
	return filepath.Abs(dir)
}

var providerKeys []string

// DeclareProviderKeys records the keys that a provider reads beside those of the table. It is called from init.
func DeclareProviderKeys(provider string, keys ...string) {
	for _, key := range keys {
		providerKeys = append(providerKeys, provider+"."+key)
	}
}

// PluginKeys says of each key that an installed plugin declares whether it is a secret. It returns
// none unless the program imports package plugins.
var PluginKeys = func() map[string]bool { return nil }

// DefaultHome returns ABX_HOME as the environment has it, or "" if there is none.
func DefaultHome() string {
	home, _ := expandHome(cmp.Or(strings.TrimSpace(os.Getenv("ABX_HOME")), "~/.abx"))
	return home
}

// Names lists the keys of the table, and then those that the program's providers have declared.
func Names() (names []string) {
	for _, key := range contract.ConfigKeys() {
		names = append(names, key.Name)
	}
	return slices.Concat(names, slices.Sorted(slices.Values(providerKeys)), slices.Sorted(maps.Keys(PluginKeys())))
}

// keyNamed returns a key of the table, or makes one up for a provider's own
// setting, which nobody here can vouch for and which is therefore trusted.
func keyNamed(name string) contract.ConfigKey {
	for _, key := range contract.ConfigKeys() {
		if key.Name == name {
			return key
		}
	}
	key := contract.ConfigKey{Name: name, Trusted: true, Variable: "ABX_" + strings.ToUpper(strings.NewReplacer(".", "_", "-", "_").Replace(name))}
	if provider, own, ok := strings.Cut(name, "."); ok {
		key.Section = "providers." + provider
		key.Secret = slices.ContainsFunc([]string{"api_key", "token", "password"}, func(word string) bool { return strings.HasSuffix(own, word) })
		if isSecret, isDeclared := PluginKeys()[name]; isDeclared {
			key.Secret = isSecret
		}
	}
	return key
}

// Value returns a key of the table, or a provider's own.
func (c *Config) Value(name string) Value {
	if value, ok := c.values[name]; ok {
		return value
	}
	return c.lookup(keyNamed(name), false)
}

// Get returns a key's text. It is a provider.Settings.
func (c *Config) Get(name string) string { return c.Value(name).Text }

// Seconds reads a key of that type from settings that [Load] has checked.
func Seconds(text string) time.Duration {
	seconds, _ := strconv.ParseFloat(text, 64)
	return time.Duration(seconds * float64(time.Second))
}
