package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/contract"
)

// saved writes a file into a new directory, and returns its path.
func saved(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testbed.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestCommandsAsPeopleTypeThem(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	contains(t, abx(t, "version"), contract.Version)
	id := newSandbox(t)
	contains(t, abx(t, "ls"), id)

	local := saved(t, "note", "hello")
	abx(t, "exec", id, "rm -rf /home/user") // the copy must not become a file of that name
	abx(t, "cp", local, id+":")
	abx(t, "files", "mv", id, "note", "a:b")
	contains(t, abx(t, "files", "ls", id), "a:b")
	abx(t, "files", "mv", id, "--source", "a:b", "--dest", "c:d")
	_, bare, _ := strings.Cut(id, ":")
	contains(t, abx(t, "cp", id+":c:d", "-"), "hello")
	contains(t, abx(t, "cp", bare+":/home/user/c:d", "-"), "hello")
	contains(t, abx(t, "cp", strings.ToUpper(id)+":c:d", "-"), "hello")
	refused(t, exitUsage, "ID:PATH", "cp", local, "./other")
	refused(t, exitUsage, "two paths", "files", "mv", id, "a")

	for _, name := range []string{"KILL", "sigkill", "9"} {
		process := abx(t, "exec", "--background", id, "--", "sleep", "1000")
		contains(t, abx(t, "process", "signal", "--json", id, process, "--signal", name), `"signal": 9`)
		if got := abxWithInput(t, "", "process", "attach", id, process); got.status != 128+9 {
			t.Errorf("after --signal %s: %+v", name, got)
		}
	}
	refused(t, exitUsage, "such as TERM", "process", "signal", id, "1", "--signal", "KIL")

	abx(t, "rm", id)
	refused(t, exitNotFound, "E2009", "info", id)
}

func TestSizesHaveUnits(t *testing.T) {
	for _, path := range [][]string{{"create", "memory"}, {"create", "disk-size"}, {"serve", "memory"}, {"deploy", "memory"}} {
		command, _, err := new(app).rootCommand().Find(path[:1])
		testbed.Check(t, err)
		for text, want := range map[string]string{"2G": "2048", "512m": "512", "300": "300"} {
			testbed.Check(t, command.Flags().Set(path[1], text))
			if got := command.Flags().Lookup(path[1]).Value.String(); got != want {
				t.Errorf("%s %s is %s MiB", path, text, got)
			}
		}
	}
	refused(t, exitUsage, "1 MiB at least", "create", "--memory", "512k")
}

func TestConfigRefusesAMisspeltProvider(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	refused(t, exitFailure, `did you mean "docker"?`, "config", "set", "provider", "dokcer")
	refused(t, exitFailure, `the nearest is "docker.runtime"`, "config", "set", "dokcer.runtime", "runsc")
	contains(t, abxWithInput(t, "", "config", "set", "provider", "acme").stderr, `no provider named "acme"`)
}

func TestNoSandboxWhileIsolationIsIgnored(t *testing.T) {
	t.Setenv("ABX_HOME", filepath.Dir(saved(t, "config.toml", "[providers.docker]\nruntme = \"runsc\"\n")))
	refused(t, exitFailure, "config.toml:2", "create")
	refused(t, exitFailure, "config.toml:2", "serve", "--listen", "127.0.0.1:0")
	_, err := client.Create(t.Context(), client.Spec{})
	testbed.ExpectError(t, err, contract.ErrConfig, "config.toml:2", "runtime under [providers.docker]")

	// The file still opens, and can be mended.
	contains(t, abxWithInput(t, "", "list").stderr, "warning", "config.toml:2")
	abx(t, "config", "delete", "docker.runtme")
	newSandbox(t)
}

func TestCreateChecksThePolicy(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	refused(t, exitFailure, "policy.yaml: policy: line 1", "create", "--policy", saved(t, "policy.yaml", "groups: {process:false}"))

	create := func(flags ...string) outcome {
		got := abxWithInput(t, "", append([]string{"create"}, flags...)...)
		t.Cleanup(func() { abxWithInput(t, "", "kill", "--all", "--yes") })
		return got
	}
	const oneTwin = "endpoints: {shell: {enabled: false}}"
	contains(t, create("--policy", saved(t, "policy.yaml", oneTwin)).stderr, "L6", "shell_stream", "process_start")
	file := saved(t, "template.yaml", "name: a\nhomepage: b\nserver: {"+oneTwin+"}")
	contains(t, create("--template", file).stderr, "L6", "template.yaml:2: homepage is ignored")
	contains(t, abxWithInput(t, "", "template", "check", file).stderr, "L6", "template.yaml:2: homepage is ignored")
	contains(t, create("--allow", "").stderr, "--allow is empty")

	id := newSandbox(t, "--policy", saved(t, "policy.yaml", `defaults: {paths: {deny: ["~/.ssh", “*.key”]}}`))
	abx(t, "exec", id, "mkdir ~/.ssh; echo secret | tee ~/.ssh/id a.key plain")
	contains(t, abx(t, "download", id, "plain", "-"), "secret")
	for _, path := range []string{".ssh/id", "a.key"} {
		if got := abxWithInput(t, "", "download", id, path, "-"); got.status == 0 {
			t.Errorf("%s was not denied: %+v", path, got)
		}
	}
}

func TestThePolicyOfTheManualLeavesNoTwinOpen(t *testing.T) {
	page, err := os.ReadFile("../../../docs/policy.md")
	testbed.Check(t, err)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1]
	t.Setenv("ABX_HOME", t.TempDir())
	c, err := client.New(client.Options{Warn: func(warning string) { t.Error(warning) }})
	testbed.Check(t, err)
	sb, err := c.Create(t.Context(), client.Spec{Policy: example})
	testbed.Check(t, err)
	testbed.Check(t, sb.Kill(t.Context()))
}

func TestKeysFile(t *testing.T) {
	t.Setenv(serveKeysVariable, "")
	const key = "e2b_3f9a61c07d5e48b2a6c1"
	for _, text := range []string{`"` + key + `"`, "'" + key + "'", "E2B_API_KEY=" + key, `export ` + serveKeysVariable + `="` + key + `" # ann`} {
		if keys, err := serveKeys(saved(t, "keys", text)); err != nil || !slices.Equal(keys, []string{key}) {
			t.Errorf("%q gave %q, %v", text, keys, err)
		}
	}
	for _, label := range []string{"alice", "Production", "team-red", "team2", "CI-BOT", "ann_2024_dev", "alice:", "[staging]", "ann@example.com", "---", "MY_KEY=" + key, "ann=" + key} {
		_, err := serveKeys(saved(t, "keys", "# ours\n"+label+"\n"+key))
		if err == nil || !strings.Contains(err.Error(), "keys, line 2") || strings.Contains(err.Error(), key) {
			t.Errorf("%q gave %v", label, err)
		}
	}
	for _, text := range []string{"key-one\nkey-two", key + "\nc2VjcmV0IGtleSAxMjM=", key + "\nQHXNWLDKZPRTMVBJAGEYC"} {
		if keys, err := serveKeys(saved(t, "keys", text)); err != nil || !slices.Equal(keys, strings.Fields(text)) {
			t.Errorf("%q gave %q, %v", text, keys, err)
		}
	}
}
