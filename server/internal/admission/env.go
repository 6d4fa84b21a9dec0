package admission

import (
	"maps"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// Env applies the environment rules to the variables that a caller sets.
func (c *Call) Env(env map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if err := c.checkVariable(name, env[name]); err != nil {
			return c.label(err)
		}
	}
	return nil
}

func (c *Call) checkVariable(name, value string) error {
	switch {
	case !validVariable(name):
		return contract.ErrEnvInvalid.Errorf("%q is no variable name", name)
	case strings.ContainsRune(value, 0):
		return contract.ErrEnvInvalid.Errorf("the value of %s holds a NUL", name)
	case strings.HasPrefix(strings.ToUpper(name), "ABX_"):
		return contract.ErrEnvVarDenied.Errorf("the variable %s is reserved", name)
	case c.Endpoint.ID == contract.EndpointEnvSet && slices.Contains([]string{"PATH", "HOME", "USER", "SHELL"}, name):
		return contract.ErrProtected.Errorf("the variable %s is protected", name).Suggest("Set it on the commands that need it.")
	case c.gate.IsSecret(name) || !c.Rule.AllowsVariable(name):
		return contract.ErrEnvVarNotAllowed.Errorf("the variable %s is not allowed", name)
	case strings.HasPrefix(name, "LD_") && c.listsCommands():
		return contract.ErrEnvVarNotAllowed.Errorf("%s would load other code into an allowed command", name)
	}
	return nil
}

// listsCommands reports whether the variables of this call reach a command that an allow list admitted.
func (c *Call) listsCommands() bool {
	if c.Endpoint.ID != contract.EndpointEnvSet {
		return len(c.Rule.Params.AllowCommands) > 0
	}
	return slices.ContainsFunc(contract.Endpoints(), func(endpoint contract.Endpoint) bool {
		rule := c.gate.config.Policy.Rule(endpoint.ID)
		return rule.Enabled && len(rule.Params.AllowCommands) > 0
	})
}

func validVariable(name string) bool {
	for i, r := range name {
		if letter := r == '_' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'; !letter && (i == 0 || r < '0' || r > '9') {
			return false
		}
	}
	return name != ""
}

// IsSecret reports whether a variable may hold the server's own credentials.
// No child inherits one, and no caller reads or sets one.
func (g *Gate) IsSecret(name string) bool {
	return strings.HasPrefix(name, "ABX_SERVER_") || slices.Contains(g.config.Policy.SecretVariables, name)
}

// Visible reports whether a caller may read a variable.
func (c *Call) Visible(name string) bool {
	upper := strings.ToUpper(name)
	looksSecret := slices.ContainsFunc([]string{"TOKEN", "SECRET", "KEY", "PASSWORD", "CREDENTIAL"},
		func(word string) bool { return strings.Contains(upper, word) })
	return !looksSecret && !c.gate.IsSecret(name) && c.Rule.AllowsVariable(name)
}
