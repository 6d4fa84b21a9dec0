package agent

import (
	"errors"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
)

// withToken opens a store as a server with this token would.
func withToken(t *testing.T, state, token string) *Caller {
	t.Helper()
	e := New(Config{Processes: process.New(process.Options{Env: []string{"ABX_AGENTS_STATE_DIR=" + state}}), Passphrase: token})
	c, err := e.As("ann", "", Guards{Env: func(map[string]string) error { return nil }})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAnOwnersTemplatesShareOneLimit(t *testing.T) {
	c := withToken(t, t.TempDir(), "token")
	defer c.Close()
	// Only the size is stored, which spares the test the writing. It leaves room for 10 bytes.
	large := api.Template{ID: "envtmpl_large", Files: []api.FileInfo{{SizeBytes: maxTemplateBytes - 10}}}
	if err := c.db.Update(c.owner, func(t *store.Tx) error { templateTable(t).Put(large.ID, &template{Template: large}); return nil }); err != nil {
		t.Fatal(err)
	}
	sized := func(n int) *api.TemplateParams {
		return &api.TemplateParams{Files: []api.FileParams{{Type: "inline", Path: "a", Data: make([]byte, n)}}}
	}
	small, err := c.CreateTemplate(sized(6))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.CreateTemplate(sized(5)); !errors.Is(err, contract.ErrAgentsLimit) || contract.AsError(err).Param != "files" {
		t.Errorf("a new template past the limit gave %v", err)
	}
	if _, err := c.UpdateTemplate(small.ID, sized(10)); err != nil {
		t.Errorf("files that replace a template's own, up to the limit, gave %v", err)
	}
	if _, err := c.UpdateTemplate(small.ID, sized(11)); !errors.Is(err, contract.ErrAgentsLimit) {
		t.Errorf("an update past the limit gave %v", err)
	}
	if kept, err := c.Template(small.ID); err != nil || kept.Files[0].SizeBytes != 10 {
		t.Errorf("after the refusal it is %v, %v", kept, err)
	}
	bob, _ := c.As("bob", "", c.guards)
	if _, err := bob.CreateTemplate(sized(11)); err != nil {
		t.Errorf("another owner got %v", err)
	}
	if _, err := c.DeleteTemplate(large.ID); err != nil {
		t.Fatal(err)
	}
	if _, err := c.CreateTemplate(sized(11)); err != nil {
		t.Errorf("after a deletion it gave %v", err)
	}
}
