package agents

// Environment is a directory and variables that sessions can be bound to.
type Environment struct {
	ID        string `json:"id"`
	Object    string `json:"object"`
	CreatedAt int64  `json:"created_at"`
	// Type is self_hosted, and Status is ready.
	Type               string     `json:"type"`
	Status             string     `json:"status"`
	WorkspaceDirectory string     `json:"workspace_directory"`
	VaultIDs           []string   `json:"vault_ids"`
	Files              []FileInfo `json:"files"`
	// Plugins and Skills are always empty.
	Plugins []struct{} `json:"plugins"`
	Skills  []struct{} `json:"skills"`
	Label   Label      `json:"x_agent_sandbox"`
}

// EnvironmentParams describe a new environment.
type EnvironmentParams struct {
	Environment EnvironmentSpec `json:"environment"`
	// VaultIDs are attached to each session that is bound to the environment.
	VaultIDs []string `json:"vault_ids,omitzero"`
	// IdempotencyKey makes a repeat of this request return the same environment.
	IdempotencyKey string `json:"-"`
}

// EnvironmentSpec is what an environment holds.
type EnvironmentSpec struct {
	// Type is self_hosted. It may be left out, and openai_hosted is read as self_hosted.
	Type               string `json:"type,omitzero"`
	WorkspaceDirectory string `json:"workspace_directory,omitzero"`
	// TemplateID names a template, which applies first.
	TemplateID string `json:"environment_template_id,omitzero"`
	// Env is never shown again.
	Env   map[string]string `json:"env,omitzero"`
	Files []FileParams      `json:"files,omitzero"`
}

// EnvironmentListParams choose a page of environments.
type EnvironmentListParams struct {
	ListParams
	Type string `json:"type,omitzero"`
}

// FileParams describe a new file in a workspace.
type FileParams struct {
	// Type is inline, with Data, or file_id, with FileID.
	Type string `json:"type"`
	// Path is relative to the workspace, or starts with /workspace/.
	Path   string `json:"path"`
	Data   []byte `json:"data,omitzero"`
	FileID string `json:"file_id,omitzero"`
}

// FileInfo is a file that an environment or a template was given.
type FileInfo struct {
	ID        string `json:"id"`
	Type      string `json:"type"`
	Path      string `json:"path"`
	SizeBytes int64  `json:"size_bytes"`
	FileID    string `json:"file_id,omitzero"`
}

// EnvironmentFile is a regular file in a workspace.
type EnvironmentFile struct {
	Object        string `json:"object"`
	EnvironmentID string `json:"environment_id"`
	Path          string `json:"path"`
	SizeBytes     int64  `json:"size_bytes"`
	Label         Label  `json:"x_agent_sandbox"`
}

// FileListParams choose a page of a workspace's files.
type FileListParams struct {
	// Path is a directory in the workspace. Absent means all of it.
	Path string `json:"path,omitzero"`
	// Limit is from 1 to 100. The default is 20.
	Limit int `json:"limit,omitzero"`
	// Order is asc or desc, by path. The default is desc.
	Order string `json:"order,omitzero"`
	// Page is the Next of the page before.
	Page string `json:"page,omitzero"`
}

// FileList is a page of a workspace's files.
type FileList struct {
	Object  string            `json:"object"`
	Data    []EnvironmentFile `json:"data"`
	Next    *string           `json:"next"`
	HasMore bool              `json:"has_more"`
}

// Template is variables and files that environments can start from.
type Template struct {
	ID        string     `json:"id"`
	Object    string     `json:"object"`
	CreatedAt int64      `json:"created_at"`
	UpdatedAt int64      `json:"updated_at"`
	Name      *string    `json:"name"`
	Files     []FileInfo `json:"files"`
	// Network is always enabled, within the sandbox's own rules.
	Network struct {
		Access         string   `json:"access"`
		AllowedDomains []string `json:"allowed_domains"`
	} `json:"network"`
	// Packages, Plugins, Skills and CapabilityDirectories are always empty.
	Packages              map[string][]string `json:"packages"`
	Plugins               []struct{}          `json:"plugins"`
	Skills                []struct{}          `json:"skills"`
	CapabilityDirectories []string            `json:"capability_directories"`
	Label                 Label               `json:"x_agent_sandbox"`
}

// TemplateParams describe a template, or changes to one.
type TemplateParams struct {
	Name *string `json:"name,omitzero"`
	// Env is never shown again.
	Env   map[string]string `json:"env,omitzero"`
	Files []FileParams      `json:"files,omitzero"`
}

// Upload is content that environments and templates can name by its id, for a day.
type Upload struct {
	ID        string `json:"id"`
	Object    string `json:"object"`
	CreatedAt int64  `json:"created_at"`
	ExpiresAt int64  `json:"expires_at"`
	Filename  string `json:"filename"`
	Bytes     int64  `json:"bytes"`
	// Purpose is user_data, and Status is processed.
	Purpose string `json:"purpose"`
	Status  string `json:"status"`
	Label   Label  `json:"x_agent_sandbox"`
}

// UploadParams describe an upload. A multipart form with a file and a purpose does too.
type UploadParams struct {
	// Purpose is user_data.
	Purpose  string `json:"purpose"`
	Filename string `json:"filename"`
	Data     []byte `json:"data"`
}
