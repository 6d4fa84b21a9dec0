package plugin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// given is all the settings that a plugin gets.
type given struct {
	// fields are its own, each as JSON of its type. texts has them and the shared ones as they were typed.
	fields  map[string]json.RawMessage
	shared  map[string]string
	texts   map[string]string
	secrets []string
}

func readSettings(installed *store.Plugin, settings provider.Settings) (given, error) {
	m := installed.Manifest
	id := m.Provider.ID
	g := given{fields: map[string]json.RawMessage{}, shared: map[string]string{}, texts: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(m.Config.Fields)) {
		field := m.Config.Fields[name]
		text := settings(id + "." + name)
		for _, variable := range field.Env {
			text = cmp.Or(text, strings.TrimSpace(os.Getenv(variable)))
		}
		if text = cmp.Or(text, defaultOf(field)); text == "" {
			if field.Required {
				return g, missing(m, name)
			}
			continue
		}
		value, form := encode(field, text)
		if value == nil {
			return g, contract.ErrConfig.Errorf("%s.%s must be %s", id, name, form) // the value may be a secret
		}
		g.fields[name], g.texts[name] = value, text
		if field.Secret {
			g.secrets = append(g.secrets, text)
		}
	}
	for _, name := range manifest.SharedSettings {
		text := settings(id + "." + name)
		// The unnamed ones belong to another provider, so the manifest must ask and the user agree.
		if text == "" && slices.Contains(m.Core.Inherit, name) && slices.Contains(installed.Receipt.Consented.Inherit, name) {
			text = inherited(settings, name)
		}
		if text != "" {
			g.shared[name], g.texts[name] = text, text
		}
	}
	if key := g.shared[contract.ConfigSandboxAPIKey]; key != "" {
		g.secrets = append(g.secrets, key)
	}
	isComplete := func(group []string) bool {
		return !slices.ContainsFunc(group, func(name string) bool { return g.texts[name] == "" })
	}
	if groups := m.Auth.AnyOf; len(groups) > 0 && !slices.ContainsFunc(groups, isComplete) {
		return g, missing(m, groups[0]...)
	}
	return g, nil
}

// inherited leaves out the addresses that abx works out from the region. Nobody has chosen them,
// and they are another cloud's.
func inherited(settings provider.Settings, name string) string {
	if text := settings(name); name == contract.ConfigSandboxAPIKey || !strings.HasSuffix(text, settings(contract.ConfigRegion)+".e2b.fc.aliyuncs.com") {
		return text
	}
	return ""
}

func missing(m *manifest.Manifest, names ...string) error {
	kind, id := contract.ErrConfig, m.Provider.ID
	if field, isField := m.Config.Fields[names[0]]; !isField || field.Credential || field.Secret {
		kind = contract.ErrInvalidCredentials
	}
	return kind.Errorf("the plugin %s needs the setting %s", id, strings.Join(names, " and ")).
		Suggest(fmt.Sprintf("Run `abx config set %s.%s`, or set %s.", id, names[0], manifest.Variable(id, names[0])))
}

func defaultOf(field manifest.Field) string {
	if items, isList := field.Default.([]any); isList {
		words := make([]string, len(items))
		for i, item := range items {
			words[i] = fmt.Sprint(item)
		}
		return strings.Join(words, ",")
	}
	if field.Default == nil {
		return ""
	}
	return fmt.Sprint(field.Default)
}

// encode returns nil, and the form that was expected, for text that is not of the field's type.
func encode(field manifest.Field, text string) (value json.RawMessage, form string) {
	switch field.Type {
	case "int":
		number, err := strconv.ParseInt(text, 10, 64)
		return jsonIf(err == nil, number), "a whole number"
	case "float":
		number, err := strconv.ParseFloat(text, 64)
		return jsonIf(err == nil, number), "a number"
	case "bool":
		at := slices.Index([]string{"false", "true", "no", "yes", "off", "on", "0", "1"}, strings.ToLower(text))
		return jsonIf(at >= 0, at%2 == 1), "true or false"
	case "enum":
		at := slices.IndexFunc(field.Choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		return jsonIf(at >= 0, field.Choices[max(at, 0)]), "one of " + strings.Join(field.Choices, ", ")
	case "url":
		return jsonIf(isWebAddress(text), text), "a URL that begins with http:// or https://"
	}
	return jsonIf(true, text), ""
}

func jsonIf[T any](isValid bool, value T) json.RawMessage {
	if encoded, err := json.Marshal(value); isValid && err == nil {
		return encoded
	}
	return nil
}

func isWebAddress(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}
