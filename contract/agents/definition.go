package agents

import "encoding/json"

// Agent is a saved agent, or the copy that a session runs.
type Agent struct {
	ID           string            `json:"id"`
	Object       string            `json:"object"`
	CreatedAt    int64             `json:"created_at"`
	UpdatedAt    int64             `json:"updated_at"`
	Name         *string           `json:"name"`
	Model        string            `json:"model"`
	Instructions *string           `json:"instructions"`
	Metadata     map[string]string `json:"metadata"`
	Reasoning    Reasoning         `json:"reasoning"`
	Tools        []Tool            `json:"tools"`
	// ServiceTier is always default.
	ServiceTier string `json:"service_tier"`
	// MultiAgent is always off. A runtime may still start subagents of its own.
	MultiAgent struct {
		Enabled                bool `json:"enabled"`
		MaxConcurrentSubagents *int `json:"max_concurrent_subagents"`
	} `json:"multi_agent"`
	// Text is always plain, at medium verbosity.
	Text struct {
		Format struct {
			Type string `json:"type"`
		} `json:"format"`
		Verbosity string `json:"verbosity"`
	} `json:"text"`
	Label Label `json:"x_agent_sandbox"`
}

// AgentParams describe an agent, or changes to one.
type AgentParams struct {
	// Model is a model's name, or a runtime's for its default model. A saved agent needs one.
	Model        *string `json:"model,omitzero"`
	Name         *string `json:"name,omitzero"`
	Instructions *string `json:"instructions,omitzero"`
	// Runtime is the program that runs the agent. It cannot change later.
	Runtime   string            `json:"runtime,omitzero"`
	Metadata  map[string]string `json:"metadata,omitzero"`
	Reasoning *Reasoning        `json:"reasoning,omitzero"`
	Tools     []Tool            `json:"tools,omitzero"`
}

// Reasoning says how hard the model thinks. Only codex takes it.
type Reasoning struct {
	// Effort is none, minimal, low, medium, high or xhigh.
	Effort *string `json:"effort"`
}

// MarshalJSON adds the summary, which is always null.
func (r Reasoning) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]*string{"effort": r.Effort, "summary": nil})
}

// Tool is an MCP server that an agent may call.
type Tool struct {
	// Type is mcp.
	Type string `json:"type"`
	// ServerLabel is unique, and has up to 40 letters, digits, - and _.
	ServerLabel string    `json:"server_label"`
	Transport   Transport `json:"transport"`
	// CredentialID chooses among several credentials for this server.
	CredentialID *string `json:"credential_id"`
}

// MarshalJSON adds the fields that have only one value in a sandbox.
func (t Tool) MarshalJSON() ([]byte, error) {
	type fields Tool
	return json.Marshal(struct {
		fields
		AllowedTools     []string `json:"allowed_tools"`
		ConnectionOrigin string   `json:"connection_origin"`
		RequestMetadata  struct{} `json:"request_metadata"`
		Required         bool     `json:"required"`
	}{fields: fields(t), ConnectionOrigin: "environment"})
}

// Transport says how an MCP server is reached.
type Transport struct {
	// Type is http.
	Type      string `json:"type"`
	ServerURL string `json:"server_url"`
	// Headers have values that read back as ***.
	Headers map[string]string `json:"headers,omitzero"`
	// Authorization is the value of that header, and reads back among Headers.
	Authorization string `json:"authorization,omitzero"`
}

// Runtime is a coding agent's program.
type Runtime struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Name    string   `json:"name"`
	Aliases []string `json:"aliases"`
	Binary  string   `json:"binary"`
	// Path and Version are null unless it is installed.
	Path        *string `json:"path"`
	Version     *string `json:"version"`
	Installed   bool    `json:"installed"`
	Implemented bool    `json:"implemented"`
	Default     bool    `json:"default"`
	// Experimental is always false.
	Experimental bool `json:"experimental"`
	// Capabilities are resume, mcp, reasoning_effort and compact.
	Capabilities map[string]bool `json:"capabilities"`
	// AuthEnvPresent is true if one of its variables holds a key.
	AuthEnvPresent bool `json:"auth_env_present"`
	// InstallSteps are commands that install it.
	InstallSteps [][]string `json:"install_steps"`
}

// Model is a saved agent or an installed runtime, either of which a response can name.
type Model struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	Label   Label  `json:"x_agent_sandbox"`
}
