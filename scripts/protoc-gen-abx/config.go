package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// configKey has the fields of contract.ConfigKey, in its order.
type configKey struct {
	Name        string   `json:"name"`
	Variable    string   `json:"variable"`
	Description string   `json:"description"`
	Default     string   `json:"default,omitempty"`
	Type        string   `json:"type"`
	Choices     []string `json:"choices,omitempty"`
	Section     string   `json:"section,omitempty"`
	Secret      bool     `json:"secret"`
	Trusted     bool     `json:"trusted"`
	Receives    []string `json:"receives,omitempty"`
}

var initialisms = strings.NewReplacer("E2b", "E2B", "Mcp", "MCP", "Llm", "LLM", "Http2", "HTTP2", "Ws", "WS", "Github", "GitHub")

func generateConfig(plugin *protogen.Plugin) error {
	var keys []configKey
	for _, value := range findEnum(plugin, "abx.v1.ConfigKey").Values[1:] {
		spec := proto.GetExtension(value.Desc.Options(), abxv1.E_Config).(*abxv1.ConfigSpec)
		valueType := "text"
		if spec.GetType() != abxv1.ConfigType_CONFIG_TYPE_UNSPECIFIED {
			valueType = strings.ToLower(strings.TrimPrefix(spec.GetType().String(), "CONFIG_TYPE_"))
		}
		variable := cmp.Or(spec.GetVariable(), "ABX_"+strings.TrimPrefix(string(value.Desc.Name()), "CONFIG_KEY_"))
		keys = append(keys, configKey{spec.GetName(), variable, comment(value.Comments), spec.GetDefault(), valueType,
			spec.GetChoices(), spec.GetSection(), spec.GetSecret(), spec.GetTrusted(), spec.GetReceives()})
	}

	g := goFile(plugin, "contract/config_gen.go")
	g.P("// The names of the configuration keys.\nconst (")
	for _, key := range keys {
		g.P("Config", initialisms.Replace(goName(strings.ReplaceAll(key.Name, ".", "_"))), " = ", strconv.Quote(key.Name))
	}
	g.P(")\n\nvar configKeys = []ConfigKey{")
	for _, key := range keys {
		g.P(strings.TrimPrefix(fmt.Sprintf("%#v", key), "main.configKey"), ",")
	}
	g.P("}")

	g = docFile(plugin, "docs/reference/configuration.md", "Configuration keys")
	g.P("[Configuration](../configuration.md) says where values come from. [configuration.json](configuration.json) has this table for programs.\n")
	g.P("| Key | Variable | Type | Default | From `./.env` | Meaning |\n|---|---|---|---|---|---|")
	for _, key := range keys {
		fromProject := "yes"
		if key.Trusted {
			fromProject = "no"
		} else if len(key.Receives) > 0 {
			fromProject = "with its secret"
		}
		valueType := cmp.Or(strings.Join(key.Choices, ", "), key.Type)
		if key.Secret {
			valueType = "secret"
		}
		g.P("| `", key.Name, "` | `", key.Variable, "` | ", valueType, " | ", key.Default, " | ", fromProject, " | ", key.Description, " |")
	}

	encoder := json.NewEncoder(plugin.NewGeneratedFile(module+"/docs/reference/configuration.json", ""))
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		Version int         `json:"version"`
		Keys    []configKey `json:"keys"`
	}{1, keys})
}
