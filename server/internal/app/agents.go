package app

import (
	"cmp"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
)

// newAgents returns the engine of the agents group, which stays untouched while the group is off.
func (a *App) newAgents(config Config) *agent.Engine {
	rules, options := a.Gate.Policy(), config.PolicyOptions
	// A token is the one secret that the server has and its workload has not.
	passphrase := cmp.Or(options.OwnerToken, options.Token)
	if passphrase == "" && len(rules.SecretVariables) > 0 && options.Getenv != nil {
		passphrase = options.Getenv(rules.SecretVariables[0])
	}
	paths := rules.Rule(contract.EndpointAgentsArtifactsContent).Paths
	engine := agent.New(agent.Config{
		Processes: a.Processes, Account: a.Account, Workdir: a.Gate.Workdir(), Passphrase: passphrase,
		Readable: func(path string) bool { return !paths.Denies(path) }, CheckPath: a.Gate.CheckPath,
	})
	if slices.ContainsFunc(contract.Endpoints(), func(e contract.Endpoint) bool { return e.Group == contract.GroupAgents && rules.Rule(e.ID).Enabled }) {
		go engine.Resume()
	}
	return engine
}
