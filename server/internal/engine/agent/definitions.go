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
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/scrub"
)

const (
	maxAgents       = 1000
	maxInstructions = 256 << 10
	maxTools        = 32
	maxHeaders      = 32
	// hidden is shown in place of a header's value.
	hidden = "***"

	labelCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
)

// definition is an agent, saved or not. Its label has its runtime.
type definition struct {
	Agent   api.Agent
	Headers store.Sealed[sessions.ToolHeaders]
}

func (d definition) Show() *api.Agent { return &d.Agent }

func definitionTable(t *store.Tx) store.Table[definition] {
	return store.TableOf[definition](t, "agent", "agents")
}

// findRuntime refuses one that is unknown or not served.
func (e *Engine) findRuntime(name string) (*driver.Runtime, error) {
	if runtime := e.settings.runtimes.Find(name); runtime != nil && runtime.Served() {
		return runtime, nil
	}
	return nil, shape.About("runtime", contract.ErrNotLocal.Errorf("this server does not serve the runtime %q", shape.Clip(name, 100)))
}

// modelOf returns the model to ask for, or "" if the agent names a runtime, which then uses its default model.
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
		Object: "agent", CreatedAt: shape.Now(), UpdatedAt: shape.Now(), Model: runtime.ID, Tools: []api.Tool{}, ServiceTier: "default",
		Label: shape.StateLabel("update_in_place", "snapshot_at_session_start"),
	}
	agent.Text.Format.Type = "text"
	agent.Text.Verbosity = "medium"
	agent.Label.Runtime = runtime.ID
	return &definition{Agent: agent}, nil
}

// change applies a request to a definition. prefix goes in front of the field names in errors.
func (e *Engine) change(d *definition, prefix string, params *api.AgentParams) error {
	agent := &d.Agent
	if err := cmp.Or(
		shape.CheckLength(prefix+"model", params.Model, shape.MaxName), shape.CheckLength(prefix+"name", params.Name, shape.MaxName),
		shape.CheckLength(prefix+"instructions", params.Instructions, maxInstructions), shape.CheckMetadata(params.Metadata),
	); err != nil {
		return err
	}
	if params.Model != nil {
		agent.Model = strings.TrimSpace(*params.Model)
		if agent.Model == "" || strings.ContainsFunc(agent.Model, func(r rune) bool { return r < ' ' }) {
			return shape.Invalid(prefix+"model", "must name a model or a runtime")
		}
	}
	shape.Update(&agent.Name, params.Name)
	shape.Update(&agent.Instructions, params.Instructions)
	shape.UpdateMetadata(&agent.Metadata, params.Metadata)
	if params.Reasoning != nil {
		effort := shape.OrEmpty(params.Reasoning.Effort)
		efforts := []string{"none", "minimal", "low", "medium", "high", "xhigh"}
		if effort != "" && !slices.Contains(efforts, effort) {
			return shape.Invalid(prefix+"reasoning.effort", "must be one of %s", strings.Join(efforts, ", "))
		}
		if effort != "" && !e.TakesEffort(agent.Label.Runtime) {
			return shape.Invalid(prefix+"reasoning.effort", "cannot be given to %s", agent.Label.Runtime)
		}
		agent.Reasoning.Effort = shape.OrNull(effort)
	}
	if params.Tools != nil {
		tools, headers, err := checkTools(prefix, params.Tools)
		if err != nil {
			return err
		}
		agent.Tools = tools
		d.Headers = store.Seal(e.db, headers)
	}
	return nil
}

// TakesEffort reports whether a runtime can be told how hard to reason.
func (e *Engine) TakesEffort(name string) bool {
	runtime := e.settings.runtimes.Find(name)
	return runtime != nil && runtime.TakesEffort()
}

// checkTools returns the tools as they are shown, and their headers apart.
func checkTools(prefix string, given []api.Tool) ([]api.Tool, sessions.ToolHeaders, error) {
	if len(given) > maxTools {
		return nil, nil, shape.Invalid(prefix+"tools", "may have up to %d entries", maxTools)
	}
	tools := []api.Tool{}
	secret := sessions.ToolHeaders{}
	for i, tool := range given {
		param := fmt.Sprintf("%stools[%d].", prefix, i)
		label := tool.ServerLabel
		switch {
		case tool.Type != "mcp":
			return nil, nil, shape.Invalid(param+"type", "must be mcp, since the agent has its own tools and runs them itself")
		case label == "" || len(label) > 40 || strings.Trim(label, labelCharacters) != "":
			return nil, nil, shape.Invalid(param+"server_label", "must have 1 to 40 letters, digits, - and _")
		case slices.ContainsFunc(tools, func(other api.Tool) bool { return other.ServerLabel == label }):
			return nil, nil, shape.Invalid(param+"server_label", "repeats %q", label)
		case tool.Transport.Type != "http":
			return nil, nil, shape.Invalid(param+"transport.type", "must be http")
		}
		if _, err := checkURL(param+"transport.server_url", tool.Transport.ServerURL); err != nil {
			return nil, nil, err
		}
		headers, err := checkHeaders(param+"transport.headers", tool.Transport)
		if err != nil {
			return nil, nil, err
		}
		tool.Transport.Authorization = ""
		tool.Transport.Headers = map[string]string{}
		for name := range headers {
			tool.Transport.Headers[name] = hidden
			secret[label] = headers
		}
		tool.CredentialID = shape.OrNull(shape.OrEmpty(tool.CredentialID))
		tools = append(tools, tool)
	}
	return tools, secret, nil
}

func checkHeaders(param string, transport api.Transport) (map[string]string, error) {
	if len(transport.Headers) > maxHeaders {
		return nil, shape.Invalid(param, "may have up to %d entries", maxHeaders)
	}
	headers := map[string]string{}
	add := func(name, value string) error {
		value = strings.TrimSpace(value)
		switch {
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || len(value) > scrub.MaxToken:
			return shape.Invalid(param, "must have proper names, and values of one line and up to %d bytes", scrub.MaxToken)
		case value == hidden:
			return shape.Invalid(param, "has %s for %s, which is how a value reads back; send the value itself", hidden, name)
		case headerName(headers, name) != "":
			return shape.Invalid(param, "has %s twice", name)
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
		return nil, shape.Invalid("model", "is needed: a model, or a runtime for its default")
	}
	d, err := c.newDefinition(params.Runtime, *params.Model)
	if err != nil {
		return nil, err
	}
	if err := c.change(d, "", params); err != nil {
		return nil, err
	}
	return write(c, func(t *store.Tx) (*api.Agent, error) {
		if err := definitionTable(t).CheckRoom(maxAgents); err != nil {
			return nil, err
		}
		d.Agent.ID = store.NewID("agent_")
		definitionTable(t).Put(d.Agent.ID, d)
		return d.Show(), nil
	})
}

// Agents lists the saved agents.
func (c *Caller) Agents(params *api.ListParams) (*api.List[api.Agent], error) {
	return read(c, func(t *store.Tx) (*api.List[api.Agent], error) {
		return store.List[api.Agent](definitionTable(t), params, nil)
	})
}

// Agent describes a saved agent.
func (c *Caller) Agent(id string) (*api.Agent, error) {
	return read(c, func(t *store.Tx) (*api.Agent, error) { return store.Show(definitionTable(t), id) })
}

// UpdateAgent changes a saved agent, and none of its sessions.
func (c *Caller) UpdateAgent(id string, params *api.AgentParams) (*api.Agent, error) {
	return write(c, func(t *store.Tx) (*api.Agent, error) {
		d, err := definitionTable(t).Find(id)
		if err := cmp.Or(c.mayDefine(), err); err != nil {
			return nil, err
		}
		own := d.Agent.Label.Runtime
		if params.Runtime != "" && c.settings.runtimes.Find(params.Runtime) != c.settings.runtimes.Find(own) {
			return nil, shape.Invalid("runtime", "cannot change from %s; save a new agent", own)
		}
		if err := c.change(d, "", params); err != nil {
			return nil, err
		}
		d.Agent.UpdatedAt = shape.Now()
		definitionTable(t).Put(id, d)
		return d.Show(), nil
	})
}

// DeleteAgent removes a saved agent.
func (c *Caller) DeleteAgent(id string) (*api.Deleted, error) {
	if err := c.mayDefine(); err != nil {
		return nil, err
	}
	return write(c, func(t *store.Tx) (*api.Deleted, error) { return store.Remove(definitionTable(t), id, "agent") })
}
