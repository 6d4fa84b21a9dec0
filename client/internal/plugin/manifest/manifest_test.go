package manifest_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

const valid = `manifest_version = 1
later_key = true
[provider]
id = "my-cloud"
version = "1"
[compat]
protocol = "epp/1"
requires = { sdk = ">=9", cli = ">=0.3, <1" }
[runtime]
kind = "exec"
command = ["python3", "./provider.py"]
[features]
supported = ["sandbox.lifecycle", "exec.run", "templates.build"]
[security]
env_passthrough = ["MINE"]
[core]
inherit = ["sandbox_api_key"]
[auth]
any_of = [["key"], ["sandbox_api_key"]]
[config.fields.key]
type = "string"
`

func parse(text string) (*manifest.Manifest, error) {
	m, err := manifest.Parse([]byte(text))
	if err == nil {
		err = m.CheckHost()
	}
	return m, err
}

func TestAsEditorsSaveIt(t *testing.T) {
	want, err := parse(valid)
	testbed.Check(t, err)
	for _, text := range []string{"\ufeff" + valid, strings.ReplaceAll(valid, "\n", " \r\n"), strings.Replace(valid, "[runtime]\nkind", "[Runtime]\nKind", 1)} {
		if got, err := parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, row := range []struct {
		old, new string
		kind     error
		says     string
	}{
		{"manifest_version = 1", "manifest_version = 2", contract.ErrPluginManifest, "reads version 1"},
		{`"my-cloud"`, `"My_Cloud"`, contract.ErrPluginManifest, "lower-case"},
		{`"my-cloud"`, `"docker"`, contract.ErrProviderConflict, "reserved"},
		{`"my-cloud"`, `"abx-cloud"`, contract.ErrProviderConflict, "reserved"},
		{`"my-cloud"`, `"e2b-api"`, contract.ErrPluginManifest, "ABX_E2B_API_KEY"},
		{"epp/1", "epp/2", contract.ErrPluginVersion, "speaks epp/1"},
		{">=0.3, <1", ">0.3", contract.ErrPluginVersion, "requires >0.3"},
		{">=0.3, <1", "~=0.2.1", contract.ErrPluginVersion, "requires"},
		{">=0.3, <1", "0.3", contract.ErrPluginManifest, "not a comparison"},
		{"[features]", "platforms = [\"plan9\"]\n[features]", contract.ErrPluginVersion, "runs on plan9"},
		{`"exec"`, `"python"`, contract.ErrPluginManifest, "not exec, node or rest"},
		{"./provider.py", "./../../x", contract.ErrPluginManifest, "outside the plugin"},
		{`"python3", `, `"run.BAT", `, contract.ErrPluginManifest, "needs a shell"},
		{`["python3", "./provider.py"]`, `"python3 provider.py"`, contract.ErrPluginManifest, "line 11"},
		{"exec.run", "exec.rum", contract.ErrPluginManifest, `did you mean "exec.run"`},
		{"MINE", "abx_llm_api_key", contract.ErrPluginManifest, "belongs to abx"},
		{`inherit = ["sandbox_api_key"]`, `inherit = ["github_token"]`, contract.ErrPluginManifest, "may have only"},
		{`["key"]`, `["keys"]`, contract.ErrPluginManifest, "neither a field"},
		{`"string"`, `"enum"`, contract.ErrPluginManifest, "without choices"},
		{"later_key", "# " + strings.Repeat("x", 256<<10) + "\nlater_key", contract.ErrPluginManifest, "256 KiB"},
	} {
		_, err := parse(strings.Replace(valid, row.old, row.new, 1))
		testbed.ExpectError(t, err, row.kind, row.says)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(valid)
	f.Fuzz(func(t *testing.T, text string) {
		m, err := parse(text)
		if err == nil && !manifest.IsID(m.Provider.ID) || err != nil && !errors.Is(err, contract.ErrProvider) {
			t.Errorf("got %+v, %v", m, err)
		}
	})
}
