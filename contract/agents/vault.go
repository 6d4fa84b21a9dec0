package agents

// Vault holds credentials.
type Vault struct {
	ID        string            `json:"id"`
	Object    string            `json:"object"`
	CreatedAt int64             `json:"created_at"`
	Name      *string           `json:"name"`
	Metadata  map[string]string `json:"metadata"`
	Label     Label             `json:"x_agent_sandbox"`
}

// VaultParams describe a vault, or changes to one.
type VaultParams struct {
	Name     *string           `json:"name,omitzero"`
	Metadata map[string]string `json:"metadata,omitzero"`
}

// VaultListParams choose a page of vaults or of credentials.
type VaultListParams struct {
	ListParams
	// Metadata are pairs that an entry must have.
	Metadata map[string]string `json:"metadata,omitzero"`
	// Status is active, which all entries are, or archived.
	Status string `json:"status,omitzero"`
}

// Credential is a token for an MCP server. It never shows the token.
type Credential struct {
	ID        string            `json:"id"`
	Object    string            `json:"object"`
	VaultID   string            `json:"vault_id"`
	CreatedAt int64             `json:"created_at"`
	UpdatedAt int64             `json:"updated_at"`
	Name      string            `json:"name"`
	Auth      Auth              `json:"auth"`
	Metadata  map[string]string `json:"metadata"`
	Label     Label             `json:"x_agent_sandbox"`
}

// Auth says whom a credential is for.
type Auth struct {
	// Type is static_bearer or mcp_oauth.
	Type string `json:"type"`
	// MCPServerURL pairs the credential with the tools of this scheme, host and port.
	MCPServerURL string  `json:"mcp_server_url"`
	ExpiresAt    *string `json:"expires_at"`
	// Refresh is always null, since the server renews no token.
	Refresh *struct{} `json:"refresh"`
}

// AuthParams give a credential its token.
type AuthParams struct {
	// Type is static_bearer, with Token, or mcp_oauth, with AccessToken.
	Type         string `json:"type"`
	MCPServerURL string `json:"mcp_server_url,omitzero"`
	Token        string `json:"token,omitzero"`
	AccessToken  string `json:"access_token,omitzero"`
	// ExpiresAt is in RFC 3339, for mcp_oauth. A new token without it does not expire.
	ExpiresAt  *string     `json:"expires_at,omitzero"`
	Networking *Networking `json:"networking,omitzero"`
}

// Networking may only confirm that a credential's token goes to its own host alone.
type Networking struct {
	// Type is limited.
	Type         string   `json:"type"`
	AllowedHosts []string `json:"allowed_hosts"`
}

// CredentialParams describe a credential, or changes to one. Its type and URL cannot change.
type CredentialParams struct {
	Name     *string           `json:"name,omitzero"`
	Auth     *AuthParams       `json:"auth,omitzero"`
	Metadata map[string]string `json:"metadata,omitzero"`
}
