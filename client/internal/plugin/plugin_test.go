//go:build unix

package plugin_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/plugin"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/store"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

var check = testbed.Check

// The plugin is a shell script. It greets, keeps what it was told, and then does as a test says.
const (
	script = `read -r first; printf %s "$first" >data/initialize; env >data/env
answer() { id=${line#*'"id":'}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},$1}"; }
line=$first; answer '"result":{"protocol":"epp/1"}'
while read -r line; do echo "$line" >>data/calls; `
	manifest = `manifest_version = 1
provider = { id = "mine", version = "1" }
compat.protocol = "epp/1"
runtime = { kind = "exec", command = ["sh", "./run"], call_timeout_ms = %d, startup_timeout_ms = 60000 }
features.supported = ["sandbox.lifecycle", "exec.stream"]
security.env_passthrough = ["ASKED_FOR"]
core.inherit = ["sandbox_domain"]
[config.fields]
key = { secret = true }
size = { type = "int", default = 2 }
debug = { type = "bool", env = ["VENDOR_DEBUG"] }
`
	secret = "hunter2"
)

func open(t *testing.T, timeoutMS int, act string, settings map[string]string) (provider.Provider, *store.Plugin, error) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/abx-provider.toml", fmt.Appendf(nil, manifest, timeoutMS), 0o600))
	check(t, os.WriteFile(dir+"/run", []byte(script+act+"; done"), 0o600))
	installed, err := store.At(t.TempDir()).Install(t.Context(), store.Request{Source: dir}, func(*store.Plugin, *store.Receipt) error { return nil })
	check(t, err)
	p, err := plugin.Open(installed, func(key string) string { return settings[key] })
	return p, installed, err
}

func read(t *testing.T, installed *store.Plugin, name string) string {
	content, err := os.ReadFile(installed.DataDir + "/" + name)
	check(t, err)
	return string(content)
}

func TestBadPluginsGiveCodedErrors(t *testing.T) {
	for _, row := range []struct {
		act  string
		kind error
		says string
	}{
		{`printf 'it broke \033[2J with hunter2' >&2; exit 3`, contract.ErrPluginProcess, "exit status 3): it broke  [2J with (hidden)"},
		{"echo hello hunter2", contract.ErrPluginProtocol, "not JSON-RPC: hello (hidden)"},
		{"cat /dev/zero", contract.ErrPluginProtocol, "more than 8 MiB"},
		{`yes '{"method":"log","params":{"message":"` + strings.Repeat("x", 1000) + `"}}'`, contract.ErrPluginProtocol, "nothing asked for"},
		{`answer '"result":[1]'`, contract.ErrPluginProtocol, "malformed"},
		{`answer '"result":{"sandbox_id":"a b"}'`, contract.ErrPluginProtocol, "sandbox_id"},
		{`answer '"error":{"code":-32002,"message":"gone","data":{"sdk_code":"E2000"}}'`, contract.ErrSandboxNotFound, "gone"},
		{`answer '"error":{"code":-32001,"message":"bad key hunter2","data":{"sdk_code":"E1001"}}'`, contract.ErrInvalidAPIKey, "bad key (hidden)"},
		{`answer '"error":{"code":-32004,"message":"full","data":{"suggestion":"Pay."}}'`, contract.ErrQuotaExceeded, "Pay."},
		{`answer '"error":{"code":-32004,"message":"full","data":"a stack trace"}'`, contract.ErrQuotaExceeded, "full"},
		{`echo '{"method":"exec.exit","params":{"process_id":7,"exit_code":"0"}}'; answer '"result":{"sandbox_id":"a"}'`, contract.ErrPluginProtocol, "malformed notification"},
	} {
		p, _, err := open(t, 120_000, row.act, map[string]string{"mine.key": secret})
		check(t, err)
		for range 2 { // the second call has a new process, if the first has ended
			_, err = p.Connect(t.Context(), "a")
			testbed.ExpectError(t, err, row.kind, row.says)
		}
	}
}

func TestHungPluginIsEndedWithItsChildren(t *testing.T) {
	// The child is there before the call is made, so the timeout cannot come first.
	p, installed, err := open(t, 3000, `[ -f data/child ] && wait; sleep 600 & echo $! >data/child; answer '"result":{"sandbox_id":"a"}'`, nil)
	check(t, err)
	testbed.Eventually(t, "an answer in time", func() bool {
		_ = os.Remove(installed.DataDir + "/child")
		_, err := p.Connect(t.Context(), "a")
		return err == nil
	})
	_, err = p.Connect(t.Context(), "a")
	testbed.ExpectError(t, err, contract.ErrPluginTimeout, "sandbox.get")
	child, _ := strconv.Atoi(strings.TrimSpace(read(t, installed, "child")))
	testbed.Eventually(t, "the child's end", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", child))
		return syscall.Kill(child, 0) != nil || strings.Contains(string(stat), ") Z ")
	})
}

func TestPluginGetsOnlyWhatItDeclares(t *testing.T) {
	for name, value := range map[string]string{"ASKED_FOR": "yes", "VENDOR_DEBUG": " On", "GITHUB_TOKEN": secret, "ABX_MINE_KEY": secret} {
		t.Setenv(name, value)
	}
	settings := map[string]string{"mine.key": secret, "mine.other": "x", "sandbox_api_key": "another's", "sandbox_domain": "shared.test", "region": "r"}
	p, installed, err := open(t, 120_000, `answer '"result":{"sandbox_id":"a"}'`, settings)
	check(t, err)
	c, err := client.New(client.Options{Provider: p})
	check(t, err)
	sb, err := c.Create(t.Context(), client.Spec{GPU: "T4"})
	check(t, err)
	defer sb.Close()
	if calls := read(t, installed, "calls"); !strings.Contains(calls, `"gpu":"T4"`) {
		t.Errorf("the plugin got %s", calls)
	}
	_, err = sb.Files().UploadURL(t.Context(), "a", time.Minute)
	testbed.ExpectError(t, err, contract.ErrFeatureNotSupported, "files.transfer")
	var told struct {
		Params struct{ Config, Core json.RawMessage }
	}
	check(t, json.Unmarshal([]byte(read(t, installed, "initialize")), &told))
	if got := string(told.Params.Config) + string(told.Params.Core); got != `{"debug":true,"key":"hunter2","size":2}{"sandbox_domain":"shared.test"}` {
		t.Errorf("it was told %s", got)
	}
	if env := read(t, installed, "env"); strings.Contains(env, secret) || !strings.Contains(env, "ASKED_FOR=yes") {
		t.Errorf("its environment is:\n%s", env)
	}

	_, terminalErr := sb.Terminal(t.Context(), client.TerminalOptions{})
	_, readErr := sb.Files().Read(t.Context(), "a")
	_, statErr := sb.Files().Stat(t.Context(), "a")
	_, codeErr := sb.RunCode(t.Context(), client.Code{Source: "1"})
	_, urlErr := sb.URL(t.Context(), 80)
	_, listErr := sb.Processes(t.Context())
	for feature, errs := range map[string][]error{
		"pty": {terminalErr}, "files.rw": {readErr, statErr, sb.Files().Write(t.Context(), "a", strings.NewReader(""))}, "code.interpret": {codeErr},
		"ports.url": {urlErr}, "process.manage": {listErr}, "sandbox.timeout": {sb.SetLifetime(t.Context(), 1e9)}, "sandbox.pause": {sb.Pause(t.Context())},
	} {
		for _, err := range errs {
			testbed.ExpectError(t, err, contract.ErrFeatureNotSupported, "does not declare the feature "+feature)
		}
	}
	if calls := read(t, installed, "calls"); strings.Count(calls, "\n") != 1 || strings.Contains(calls, secret) {
		t.Errorf("beside its one create, it was sent:\n%s", calls)
	}

	settings["mine.size"] = "two"
	_, _, err = open(t, 0, "true", settings)
	testbed.ExpectError(t, err, contract.ErrConfig, "mine.size must be a whole number")
}

func TestOutputMayComeBeforeTheAnswerThatNamesIt(t *testing.T) {
	p, _, err := open(t, 120_000, `case $line in
		*exec.start*)
			echo '{"method":"exec.output","params":{"process_id":7,"stream":"stdout","data":"early"}}'
			echo '{"method":"exec.exit","params":{"process_id":7,"exit_code":3}}'
			answer '"result":{"process_id":7}';;
		*) answer '"result":{"sandbox_id":"a"}';;
		esac`, nil)
	check(t, err)
	c, err := client.New(client.Options{Provider: p})
	check(t, err)
	sb, err := c.Connect(t.Context(), "a")
	check(t, err)
	defer sb.Close()
	if result, err := sb.Shell(t.Context(), "x"); err != nil || string(result.Stdout) != "early" || result.ExitCode != 3 {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestCommandWithoutAnExitCodeHasNotSucceeded(t *testing.T) {
	p, _, err := open(t, 120_000, `case $line in
		*exec.start*)
			answer '"result":{"process_id":7}'
			echo '{"method":"exec.exit","params":{"process_id":7,"exit_code":null}}';;
		*) answer '"result":{"sandbox_id":"a"}';;
		esac`, nil)
	check(t, err)
	c, err := client.New(client.Options{Provider: p})
	check(t, err)
	sb, err := c.Connect(t.Context(), "a")
	check(t, err)
	defer sb.Close()
	if result, err := sb.Shell(t.Context(), "x"); err != nil || result.ExitCode == 0 {
		t.Errorf("got %+v, %v", result, err)
	}
}
