package client_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func writeTemplate(t *testing.T, dir, content string) string {
	t.Helper()
	check(t, os.MkdirAll(dir, 0o755))
	check(t, os.WriteFile(filepath.Join(dir, "template.yaml"), []byte(content), 0o644))
	return dir
}

func TestTemplateTakesEffect(t *testing.T) {
	t.Parallel()
	dir := writeTemplate(t, t.TempDir(), `
name: report
user: ann
workdir: /home/ann/work
env: {A: template, B: template}
server: {groups: {terminal: false}}
start_cmd: while [ ! -e probed ]; do sleep 0.01; done; echo "$A" >draft; mv draft ready; exec sleep 600
ready_cmd: agent-sandbox-server healthcheck && touch probed && test -e ready
`)
	sb := create(t, client.Spec{Template: dir, Env: map[string]string{"B": "spec"}})
	if got := strings.Fields(sh(t, sb, `cat ready; echo $B $PWD $(id -un) $(env | grep -c ABX_SERVER)`)); strings.Join(got, " ") != "template spec /home/ann/work ann 0" {
		t.Errorf("got %q", got)
	}
	_, err := sb.Terminal(t.Context(), client.TerminalOptions{})
	expectError(t, err, contract.ErrEndpointDisabled)
}

func TestStartCommandThatNamesTheServer(t *testing.T) {
	t.Parallel()
	sb := create(t, client.Spec{Template: writeTemplate(t, t.TempDir(), `
name: locked
start_cmd: agent-sandbox-server serve --port 1 --preset locked
ready_cmd: agent-sandbox-server healthcheck --port 1
`)})
	_, err := sb.Shell(t.Context(), "true")
	expectError(t, err, contract.ErrEndpointDisabled)
}

// imageless is a provider that, like a cloud, has only its own templates.
type imageless struct{ provider.Provider }

func (imageless) Name() string                 { return "cloud" }
func (imageless) Features() []provider.Feature { return nil }

func TestTemplateFileIsNotIgnoredOnACloud(t *testing.T) {
	t.Parallel()
	c, err := client.New(client.Options{Provider: imageless{}})
	check(t, err)
	_, err = c.Create(t.Context(), client.Spec{Template: writeTemplate(t, t.TempDir(), "name: a\nserver: {preset: locked}")})
	expectError(t, err, contract.ErrFeatureNotSupported)
}

func TestTemplateFailsClosed(t *testing.T) {
	store := t.TempDir()
	t.Setenv("ABX_TEMPLATE_DIR", store)
	t.Setenv("ABX_HOME", t.TempDir())
	writeTemplate(t, store+"/a/b/default", "name: typed\nalias: other\nports: 80\n")
	writeTemplate(t, store+"/a/b/v1/folder", "name: 'torn'\nenv: [\n")
	writeTemplate(t, store+"/dies", "name: dies\nstart_cmd: echo no config; exit 3\nready_cmd: 'false'\n")
	writeTemplate(t, store+"/own", "name: own\nenv: {ABX_SERVER_PROGRAM: /none}\n")
	check(t, os.WriteFile(writeTemplate(t, store+"/unbuilt", "name: unbuilt\n")+"/Dockerfile", nil, 0o644))
	for ref, want := range map[string]struct {
		kind error
		says string
	}{
		"typed":       {contract.ErrTemplateParse, "template.yaml:3: ports"},
		"other":       {contract.ErrTemplateParse, "template.yaml:3: ports"},
		"torn":        {contract.ErrTemplateParse, "line 2"},
		"folder":      {contract.ErrTemplateParse, "line 2"},
		"./none.yaml": {contract.ErrTemplateParse, "no file"},
		"unknown":     {contract.ErrTemplateNotFound, "unknown"},
		"unbuilt":     {contract.ErrTemplateNotFound, "abx template build"},
		"dies":        {contract.ErrSandboxCreation, "exit status 3: no config"},
		"own":         {contract.ErrSandboxCreation, "own server /none"},
	} {
		_, err := client.Create(t.Context(), client.Spec{Template: ref})
		if expectError(t, err, want.kind); !strings.Contains(err.Error(), want.says) {
			t.Errorf("%s: got %v, want %q", ref, err, want.says)
		}
	}
	for info, err := range client.List(t.Context(), client.Filter{}) {
		t.Errorf("left: %v, %v", info, err)
	}
}
