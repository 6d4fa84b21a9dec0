package agent

import (
	"cmp"
	"fmt"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/driver"
)

const (
	maxAgents       = 1000
	maxInstructions = 256 << 10
	maxTools        = 32
	maxHeaders      = 32
	maxToken        = 8192
	hidden          = "***"
)

// definition is an agent, saved or not. Its label has its runtime.
type definition struct {
	Agent   api.Agent
	Headers sealed[toolHeaders]
}

func (d definition) show() *api.Agent { return &d.Agent }

func (t *tx) definitions() table[definition] { return tableOf[definition](t, "agent", "agents") }

// findRuntime refuses one that is unknown or not served.
func (e *Engine) findRuntime(name string) (*driver.Runtime, error) {
	if runtime := e.settings.runtimes.Find(name); runtime != nil && runtime.Served() {
		return runtime, nil
	}
	return nil, about("runtime", contract.ErrNotLocal.Errorf("this server does not serve the runtime %q", clip(name, 100)))
}

// modelOf returns "" if the agent's model is a runtime, which then chooses.
func (e *Engine) modelOf(agent *api.Agent) string {
	if runtime := e.settings.runtimes.Find(agent.Model); runtime != nil && runtime.Served() {
		return ""
	}
	return agent.Model
}

// newDefinition returns an agent with nothing but its runtime.
func (c *Caller) newDefinition(runtimeName, model string) (*definition, error) {
	if c.settings.runtimes.Find(model) == nil {
		model = ""
	}
	runtime, err := c.findRuntime(cmp.Or(c.runtime, runtimeName, model, c.settings.runtimes.Default.ID))
	if err != nil {
		return nil, err
	}
	agent := api.Agent{
		Object: "agent", CreatedAt: now(), UpdatedAt: now(), Model: runtime.ID, Tools: []api.Tool{}, ServiceTier: "default",
		Label: stateLabel("update_in_place", "snapshot_at_session_start"),
	}
	agent.Text.Format.Type, agent.Text.Verbosity, agent.Label.Runtime = "text", "medium", runtime.ID
	return &definition{Agent: agent}, nil
}

// change applies a request, whose fields have this prefix in errors.
func (e *Engine) change(d *definition, prefix string, params *api.AgentParams) error {
	agent := &d.Agent
	if err := cmp.Or(
		checkLength(prefix+"model", params.Model, maxName), checkLength(prefix+"name", params.Name, maxName),
		checkLength(prefix+"instructions", params.Instructions, maxInstructions), checkMetadata(params.Metadata),
	); err != nil {
		return err
	}
	if params.Model != nil {
		if agent.Model = strings.TrimSpace(*params.Model); agent.Model == "" || strings.ContainsFunc(agent.Model, func(r rune) bool { return r < ' ' }) {
			return invalid(prefix+"model", "must name a model or a runtime")
		}
	}
	update(&agent.Name, params.Name)
	update(&agent.Instructions, params.Instructions)
	updateMetadata(&agent.Metadata, params.Metadata)
	if params.Reasoning != nil {
		effort, efforts := orEmpty(params.Reasoning.Effort), []string{"none", "minimal", "low", "medium", "high", "xhigh"}
		if effort != "" && !slices.Contains(efforts, effort) {
			return invalid(prefix+"reasoning.effort", "must be one of %s", strings.Join(efforts, ", "))
		}
		if effort != "" && !e.TakesEffort(agent.Label.Runtime) {
			return invalid(prefix+"reasoning.effort", "cannot be given to %s", agent.Label.Runtime)
		}
		agent.Reasoning.Effort = orNull(effort)
	}
	if params.Tools != nil {
		tools, headers, err := checkTools(prefix, params.Tools)
		if err != nil {
			return err
		}
		agent.Tools, d.Headers = tools, seal(e, headers)
	}
	return nil
}

// TakesEffort reports whether a runtime can be told how hard to reason.
func (e *Engine) TakesEffort(name string) bool {
	runtime := e.settings.runtimes.Find(name)
	return runtime != nil && runtime.TakesEffort()
}

// checkTools returns the tools as they are shown, and their headers apart.
func checkTools(prefix string, given []api.Tool) ([]api.Tool, toolHeaders, error) {
	if len(given) > maxTools {
		return nil, nil, invalid(prefix+"tools", "may have up to %d entries", maxTools)
	}
	tools, secret := []api.Tool{}, toolHeaders{}
	for i, tool := range given {
		param, label := fmt.Sprintf("%stools[%d].", prefix, i), tool.ServerLabel
		switch {
		case tool.Type != "mcp":
			return nil, nil, invalid(param+"type", "must be mcp, since the agent has its own tools and runs them itself")
		case label == "" || len(label) > 40 || strings.Trim(label, letters+digits+"-_") != "":
			return nil, nil, invalid(param+"server_label", "must have 1 to 40 letters, digits, - and _")
		case slices.ContainsFunc(tools, func(other api.Tool) bool { return other.ServerLabel == label }):
			return nil, nil, invalid(param+"server_label", "repeats %q", label)
		case tool.Transport.Type != "http":
			return nil, nil, invalid(param+"transport.type", "must be http")
		}
		if _, err := checkURL(param+"transport.server_url", tool.Transport.ServerURL); err != nil {
			return nil, nil, err
		}
		headers, err := checkHeaders(param+"transport.headers", tool.Transport)
		if err != nil {
			return nil, nil, err
		}
		tool.Transport.Authorization, tool.Transport.Headers = "", map[string]string{}
		for name := range headers {
			tool.Transport.Headers[name], secret[label] = hidden, headers
		}
		tool.CredentialID = orNull(orEmpty(tool.CredentialID))
		tools = append(tools, tool)
	}
	return tools, secret, nil
}

func checkHeaders(param string, transport api.Transport) (map[string]string, error) {
	if len(transport.Headers) > maxHeaders {
		return nil, invalid(param, "may have up to %d entries", maxHeaders)
	}
	headers := map[string]string{}
	add := func(name, value string) error {
		switch value = strings.TrimSpace(value); {
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || len(value) > maxToken:
			return invalid(param, "must have proper names, and values of one line and up to %d bytes", maxToken)
		case value == hidden:
			return invalid(param, "has %s for %s, which is how a value reads back; send the value itself", hidden, name)
		case headerName(headers, name) != "":
			return invalid(param, "has %s twice", name)
		}
		headers[name] = value
		return nil
	}
	for name, value := range transport.Headers {
		if err := add(name, value); err != nil {
			return nil, err
		}
	}
	if transport.Authorization != "" {
		return headers, add("Authorization", transport.Authorization)
	}
	return headers, nil
}

// headerName returns a header's name as it is spelled there, or "".
func headerName(headers map[string]string, name string) string {
	for other := range headers {
		if textproto.CanonicalMIMEHeaderKey(other) == textproto.CanonicalMIMEHeaderKey(name) {
			return other
		}
	}
	return ""
}

func (e *Engine) mayDefine() error {
	if e.settings.lockDefinitions {
		return contract.ErrAgentsLocked.Errorf("%sLOCK_DEFINITIONS keeps saved agents as they are", settingPrefix)
	}
	return nil
}

// CreateAgent saves an agent.
func (c *Caller) CreateAgent(params *api.AgentParams) (*api.Agent, error) {
	if err := c.mayDefine(); err != nil {
		return nil, err
	}
	if params.Model == nil {
		return nil, invalid("model", "is needed: a model, or a runtime for its default")
	}
	d, err := c.newDefinition(params.Runtime, *params.Model)
	if err == nil {
		err = c.change(d, "", params)
	}
	if err != nil {
		return nil, err
	}
	return write(c, func(t *tx) (*api.Agent, error) {
		if err := t.definitions().room(maxAgents); err != nil {
			return nil, err
		}
		d.Agent.ID = newID("agent_")
		t.definitions().put(d.Agent.ID, d)
		return d.show(), nil
	})
}

// Agents lists the saved agents.
func (c *Caller) Agents(params *api.ListParams) (*api.List[api.Agent], error) {
	return read(c, func(t *tx) (*api.List[api.Agent], error) { return list[api.Agent](t.definitions(), params, nil) })
}

// Agent describes a saved agent.
func (c *Caller) Agent(id string) (*api.Agent, error) {
	return read(c, func(t *tx) (*api.Agent, error) { return show(t.definitions(), id) })
}

// UpdateAgent changes a saved agent, and none of its sessions.
func (c *Caller) UpdateAgent(id string, params *api.AgentParams) (*api.Agent, error) {
	return write(c, func(t *tx) (*api.Agent, error) {
		d, err := t.definitions().find(id)
		if err := cmp.Or(c.mayDefine(), err); err != nil {
			return nil, err
		}
		own := d.Agent.Label.Runtime
		if params.Runtime != "" && c.settings.runtimes.Find(params.Runtime) != c.settings.runtimes.Find(own) {
			return nil, invalid("runtime", "cannot change from %s; save a new agent", own)
		}
		if err := c.change(d, "", params); err != nil {
			return nil, err
		}
		d.Agent.UpdatedAt = now()
		t.definitions().put(id, d)
		return d.show(), nil
	})
}

// DeleteAgent removes a saved agent.
func (c *Caller) DeleteAgent(id string) (*api.Deleted, error) {
	if err := c.mayDefine(); err != nil {
		return nil, err
	}
	return write(c, func(t *tx) (*api.Deleted, error) { return remove(t.definitions(), id, "agent") })
}
