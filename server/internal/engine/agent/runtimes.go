package agent

import (
	"os"
	"slices"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

// probedVersion is what a program printed as its version. It is reused for versionLifetime, if the program is still the same file.
type probedVersion struct {
	file    os.FileInfo
	at      time.Time
	version string
}

// versionCache spares starting every program each time the runtimes are listed.
type versionCache struct {
	mu        sync.Mutex
	byRuntime map[string]probedVersion
}

const versionLifetime = 30 * time.Second

// Runtimes lists the programs that the server knows.
func (c *Caller) Runtimes() (*api.List[api.Runtime], error) {
	c.versions.mu.Lock()
	defer c.versions.mu.Unlock()
	if c.versions.byRuntime == nil {
		c.versions.byRuntime = map[string]probedVersion{}
	}
	known := c.settings.runtimes
	all := make([]api.Runtime, len(known.All))
	probed := make([]probedVersion, len(known.All))
	var probes sync.WaitGroup
	for i, r := range known.All {
		path := c.runner.Path(r)
		all[i] = api.Runtime{
			ID: r.ID, Object: "agent.runtime", Name: r.Name, Aliases: append([]string{}, r.Aliases...), Binary: r.Command[0], Path: shape.OrNull(path),
			Installed: path != "", Implemented: r.Served(), Default: r == known.Default, AuthEnvPresent: len(c.runner.Secrets(r)) > 0,
			Capabilities: map[string]bool{"resume": r.Served(), "mcp": r.Served(), "reasoning_effort": r.TakesEffort(), "compact": r.Compacts()},
			InstallSteps: [][]string{},
		}
		if r.Install() != nil {
			all[i].InstallSteps = [][]string{r.Install()}
		}
		file, err := os.Stat(path)
		if err != nil || !r.Served() {
			continue
		}
		probed[i] = c.versions.byRuntime[r.ID]
		if time.Since(probed[i].at) > versionLifetime || !os.SameFile(probed[i].file, file) {
			probes.Go(func() { probed[i] = probedVersion{file, time.Now(), c.runner.Version(c.life, r)} })
		}
	}
	probes.Wait()
	for i, r := range known.All {
		c.versions.byRuntime[r.ID] = probed[i]
		all[i].Version = shape.OrNull(probed[i].version)
	}
	return &api.List[api.Runtime]{Object: "list", Data: all}, nil
}

// Models lists the saved agents, and then the runtimes that can be used.
func (c *Caller) Models() (*api.List[api.Model], error) {
	return read(c, func(t *store.Tx) (*api.List[api.Model], error) {
		models := &api.List[api.Model]{Object: "list", Data: []api.Model{}}
		add := func(id string, created int64) {
			models.Data = append(models.Data, api.Model{ID: id, Object: "model", Created: created, OwnedBy: "agent-sandbox-local", Label: shape.StateLabel()})
		}
		for d := range definitionTable(t).All {
			add(d.Agent.ID, d.Agent.CreatedAt)
		}
		for _, r := range c.settings.runtimes.All {
			if r.Served() && c.runner.Path(r) != "" {
				add(r.ID, 0)
			}
		}
		return models, nil
	})
}

// Model describes an entry of [Caller.Models].
func (c *Caller) Model(name string) (*api.Model, error) {
	models, err := c.Models()
	if err != nil {
		return nil, err
	}
	if runtime := c.settings.runtimes.Find(name); runtime != nil {
		name = runtime.ID
	}
	if at := slices.IndexFunc(models.Data, func(m api.Model) bool { return m.ID == name }); at >= 0 {
		return &models.Data[at], nil
	}
	return nil, shape.About("model", contract.ErrModelNotFound.Errorf("there is no model %q", shape.Clip(name, 100)))
}
