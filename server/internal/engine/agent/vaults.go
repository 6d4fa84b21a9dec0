package agent

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/sessions"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
	"github.com/agent-sandbox-go/abx/server/internal/scrub"
)

const (
	maxCredentials = 100
	maxVaultIDs    = 16
	// maxTokens is how many of a credential's tokens are remembered, since an agent may repeat an old one.
	maxTokens = 8
)

type vault struct{ Vault api.Vault }

type credential struct {
	Credential api.Credential
	// Tokens has the current one first.
	Tokens store.Sealed[[]string]
}

func (v vault) Show() *api.Vault { return &v.Vault }

func (c credential) Show() *api.Credential { return &c.Credential }

func vaultTable(t *store.Tx) store.Table[vault] { return store.TableOf[vault](t, "vault", "vaults") }

func credentialTable(t *store.Tx, vaultID string) store.Table[credential] {
	return store.TableOf[credential](t, "credential", "of", vaultID, "credentials")
}

// inVault wraps work on the credentials of a vault that must exist.
func inVault[T any](vaultID string, work func(store.Table[credential]) (T, error)) func(*store.Tx) (T, error) {
	return func(t *store.Tx) (none T, err error) {
		if !vaultTable(t).Has(vaultID) {
			return none, vaultTable(t).Missing(vaultID)
		}
		return work(credentialTable(t, vaultID))
	}
}

// CreateVault makes a vault.
func (c *Caller) CreateVault(params *api.VaultParams) (*api.Vault, error) {
	return write(c, func(t *store.Tx) (*api.Vault, error) {
		if err := vaultTable(t).CheckRoom(c.settings.maxVaults); err != nil {
			return nil, err
		}
		made := api.Vault{ID: store.NewID("vlt_"), Object: "vault", CreatedAt: shape.Now(), Label: shape.StateLabel("sealed_by_server_token")}
		return saveVault(t, &vault{made}, params)
	})
}

// UpdateVault changes a vault.
func (c *Caller) UpdateVault(id string, params *api.VaultParams) (*api.Vault, error) {
	return write(c, func(t *store.Tx) (*api.Vault, error) {
		v, err := vaultTable(t).Find(id)
		if err != nil {
			return nil, err
		}
		return saveVault(t, v, params)
	})
}

func saveVault(t *store.Tx, v *vault, params *api.VaultParams) (*api.Vault, error) {
	shape.Update(&v.Vault.Name, params.Name)
	shape.UpdateMetadata(&v.Vault.Metadata, params.Metadata)
	vaultTable(t).Put(v.Vault.ID, v)
	return v.Show(), cmp.Or(shape.CheckLength("name", params.Name, shape.MaxName), shape.CheckMetadata(params.Metadata))
}

// fits applies the filters of vaults and credentials, none of which is ever archived.
func fits(params *api.VaultListParams) (func(metadata map[string]string) bool, error) {
	if !slices.Contains([]string{"", "active", "archived"}, params.Status) {
		return nil, shape.Invalid("status", "must be active or archived")
	}
	return func(metadata map[string]string) bool {
		return params.Status != "archived" && shape.HasPairs(metadata, params.Metadata)
	}, nil
}

// Vaults lists the vaults.
func (c *Caller) Vaults(params *api.VaultListParams) (*api.List[api.Vault], error) {
	keep, err := fits(params)
	if err != nil {
		return nil, err
	}
	return read(c, func(t *store.Tx) (*api.List[api.Vault], error) {
		return store.List(vaultTable(t), &params.ListParams, func(v *api.Vault) bool { return keep(v.Metadata) })
	})
}

// Vault describes a vault.
func (c *Caller) Vault(id string) (*api.Vault, error) {
	return read(c, func(t *store.Tx) (*api.Vault, error) { return store.Show(vaultTable(t), id) })
}

// DeleteVault removes a vault and its credentials.
func (c *Caller) DeleteVault(id string) (*api.Deleted, error) {
	return write(c, func(t *store.Tx) (*api.Deleted, error) { return store.Remove(vaultTable(t), id, "vault") })
}

// CreateCredential stores a token.
func (c *Caller) CreateCredential(vaultID string, params *api.CredentialParams) (*api.Credential, error) {
	return write(c, inVault(vaultID, func(credentials store.Table[credential]) (*api.Credential, error) {
		auth := params.Auth
		switch {
		case params.Name == nil:
			return nil, shape.Invalid("name", "is needed")
		case auth == nil:
			return nil, shape.Invalid("auth", "is needed")
		case auth.Type != "static_bearer" && auth.Type != "mcp_oauth":
			return nil, shape.Invalid("auth.type", "must be static_bearer or mcp_oauth")
		}
		if err := c.checkPublicURL("auth.mcp_server_url", auth.MCPServerURL, c.settings.allowPrivate); err != nil {
			return nil, err
		}
		if err := credentials.CheckRoom(maxCredentials); err != nil {
			return nil, err
		}
		return c.saveCredential(credentials, &credential{Credential: api.Credential{
			ID: store.NewID("cred_"), Object: "vault.credential", VaultID: vaultID, CreatedAt: shape.Now(),
			Auth: api.Auth{Type: auth.Type, MCPServerURL: auth.MCPServerURL}, Label: shape.StateLabel("sealed_by_server_token", "secret_known_to_agent"),
		}}, params)
	}))
}

// UpdateCredential changes a credential, for the turns that are submitted from now on.
func (c *Caller) UpdateCredential(vaultID, id string, params *api.CredentialParams) (*api.Credential, error) {
	return write(c, inVault(vaultID, func(credentials store.Table[credential]) (*api.Credential, error) {
		stored, err := credentials.Find(id)
		if err != nil {
			return nil, err
		}
		return c.saveCredential(credentials, stored, params)
	}))
}

func (c *Caller) saveCredential(credentials store.Table[credential], stored *credential, params *api.CredentialParams) (*api.Credential, error) {
	public := &stored.Credential
	if params.Name != nil {
		public.Name = *params.Name
		if public.Name == "" || len(public.Name) > shape.MaxName {
			return nil, shape.Invalid("name", "must have 1 to %d bytes", shape.MaxName)
		}
	}
	if params.Auth != nil {
		if err := c.changeAuth(stored, params.Auth); err != nil {
			return nil, err
		}
	}
	shape.UpdateMetadata(&public.Metadata, params.Metadata)
	public.UpdatedAt = shape.Now()
	credentials.Put(public.ID, stored)
	return public, shape.CheckMetadata(params.Metadata)
}

func (c *Caller) changeAuth(stored *credential, given *api.AuthParams) error {
	auth := &stored.Credential.Auth
	field := "auth.token"
	token := given.Token
	stray := map[string]bool{"auth.access_token": given.AccessToken != "", "auth.expires_at": shape.OrEmpty(given.ExpiresAt) != ""}
	if auth.Type == "mcp_oauth" {
		field = "auth.access_token"
		token = given.AccessToken
		stray = map[string]bool{"auth.token": given.Token != ""}
	}
	server, _ := url.Parse(auth.MCPServerURL) // It was checked when the credential was made.
	otherHost := func(host string) bool { return !strings.EqualFold(host, server.Hostname()) }
	// A token that was read from a file often has its line ending.
	token = strings.TrimSpace(token)
	switch {
	case given.Type != auth.Type:
		return shape.Invalid("auth.type", "must stay %s", auth.Type)
	case given.MCPServerURL != "" && given.MCPServerURL != auth.MCPServerURL:
		return shape.Invalid("auth.mcp_server_url", "cannot change; make a new credential")
	case token == "" && (stored.Tokens == nil || auth.Type != "mcp_oauth"):
		return shape.Invalid(field, "is needed")
	case len(token) > scrub.MaxToken || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return shape.Invalid(field, "must be one line of up to %d bytes", scrub.MaxToken)
	case given.Networking != nil && (given.Networking.Type != "limited" || slices.ContainsFunc(given.Networking.AllowedHosts, otherHost)):
		return shape.Invalid("auth.networking", "can only be limited to %s", server.Hostname())
	}
	for param, set := range stray {
		if set {
			return shape.Invalid(param, "does not go with the type %s", auth.Type)
		}
	}
	if expiry := shape.OrEmpty(given.ExpiresAt); expiry != "" {
		if _, err := time.Parse(time.RFC3339, expiry); err != nil {
			return shape.Invalid("auth.expires_at", "must be a time like 2030-01-31T12:00:00Z")
		}
	}
	if token != "" {
		tokens, _ := stored.Tokens.Open(c.db, "") // Tokens sealed under an earlier key are dropped.
		stored.Tokens = store.Seal(c.db, append([]string{token}, tokens[:min(len(tokens), maxTokens-1)]...))
		auth.ExpiresAt = nil
	}
	shape.Update(&auth.ExpiresAt, given.ExpiresAt)
	return nil
}

// Credentials lists a vault's credentials.
func (c *Caller) Credentials(vaultID string, params *api.VaultListParams) (*api.List[api.Credential], error) {
	keep, err := fits(params)
	if err != nil {
		return nil, err
	}
	return read(c, inVault(vaultID, func(credentials store.Table[credential]) (*api.List[api.Credential], error) {
		return store.List(credentials, &params.ListParams, func(c *api.Credential) bool { return keep(c.Metadata) })
	}))
}

// Credential describes a credential.
func (c *Caller) Credential(vaultID, id string) (*api.Credential, error) {
	return read(c, inVault(vaultID, func(credentials store.Table[credential]) (*api.Credential, error) { return store.Show(credentials, id) }))
}

// DeleteCredential removes a credential.
func (c *Caller) DeleteCredential(vaultID, id string) (*api.Deleted, error) {
	return write(c, inVault(vaultID, func(credentials store.Table[credential]) (*api.Deleted, error) {
		return store.Remove(credentials, id, "vault.credential")
	}))
}

// checkVaults returns the ids without repeats.
func checkVaults(t *store.Tx, ids []string) ([]string, error) {
	distinct := []string{}
	for _, id := range ids {
		if !vaultTable(t).Has(id) {
			return nil, shape.About("vault_ids", vaultTable(t).Missing(id))
		}
		if !slices.Contains(distinct, id) {
			distinct = append(distinct, id)
		}
		if len(distinct) > maxVaultIDs {
			return nil, shape.Invalid("vault_ids", "may have up to %d entries", maxVaultIDs)
		}
	}
	return distinct, nil
}

// pairTools finds, for each tool, the credential in the given vaults that is for its server. The result is by the tool's label.
func pairTools(t *store.Tx, tools []api.Tool, vaultIDs []string) (map[string]sessions.Pairing, error) {
	var attached []*api.Credential
	for _, id := range vaultIDs {
		for c := range credentialTable(t, id).All {
			attached = append(attached, c.Show())
		}
	}
	pairs := map[string]sessions.Pairing{}
	for i, tool := range tools {
		param := fmt.Sprintf("agent.tools[%d].credential_id", i)
		chosen := shape.OrEmpty(tool.CredentialID)
		var fitting []sessions.Pairing
		known := false
		for _, c := range attached {
			known = known || c.ID == chosen
			if (chosen == "" || c.ID == chosen) && origin(c.Auth.MCPServerURL) == origin(tool.Transport.ServerURL) {
				fitting = append(fitting, sessions.Pairing{Vault: c.VaultID, Credential: c.ID})
			}
		}
		switch {
		case chosen != "" && !known:
			return nil, shape.About(param, contract.ErrCredentialNotFound.Errorf("no attached vault has the credential %q", shape.Clip(chosen, 100)))
		case chosen != "" && len(fitting) == 0:
			return nil, shape.About(param, contract.ErrCredentialMismatch.Errorf("%s is not for the server of the tool %s", chosen, tool.ServerLabel))
		case chosen == "" && headerName(tool.Transport.Headers, "Authorization") != "":
			// The tool brings its own.
		case len(fitting) > 1:
			return nil, shape.About(param, contract.ErrCredentialAmbiguous.Errorf("%d credentials fit the tool %s", len(fitting), tool.ServerLabel))
		case len(fitting) == 1:
			pairs[tool.ServerLabel] = fitting[0]
		}
	}
	return pairs, nil
}

// currentToken returns the current value of a credential.
func currentToken(t *store.Tx, p sessions.Pairing) (string, error) {
	stored := credentialTable(t, p.Vault).Get(p.Credential)
	if stored == nil {
		return "", contract.ErrCredentialUnavailable.Errorf("the credential %s was deleted", p.Credential).Suggest("Make a new session.")
	}
	if expiry, err := time.Parse(time.RFC3339, shape.OrEmpty(stored.Credential.Auth.ExpiresAt)); err == nil && time.Now().After(expiry) {
		return "", contract.ErrCredentialExpired.Errorf("the credential %s expired at %s", p.Credential, expiry.Format(time.RFC3339))
	}
	tokens, err := stored.Tokens.Open(t.Store(), "the token of "+p.Credential)
	if err != nil {
		return "", err
	}
	return tokens[0], nil
}

// allTokens returns the current and earlier tokens of all the owner's vaults. Any of them may be in a shared workspace, so all are masked.
func allTokens(t *store.Tx) (all []string) {
	for _, id := range vaultTable(t).IDs() {
		for c := range credentialTable(t, id).All {
			tokens, _ := c.Tokens.Open(t.Store(), "") // Tokens sealed under an earlier key cannot be read, and so not masked.
			all = append(all, tokens...)
		}
	}
	return all
}
