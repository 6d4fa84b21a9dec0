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
	Tokens sealed[[]string]
}

func (v vault) show() *api.Vault           { return &v.Vault }
func (c credential) show() *api.Credential { return &c.Credential }

func (t *tx) vaults() table[vault] { return tableOf[vault](t, "vault", "vaults") }

func (t *tx) credentials(vaultID string) table[credential] {
	return tableOf[credential](t, "credential", "of", vaultID, "credentials")
}

// inVault wraps work on the credentials of a vault that must exist.
func inVault[T any](vaultID string, work func(table[credential]) (T, error)) func(*tx) (T, error) {
	return func(t *tx) (none T, err error) {
		if !t.vaults().has(vaultID) {
			return none, t.vaults().missing(vaultID)
		}
		return work(t.credentials(vaultID))
	}
}

// CreateVault makes a vault.
func (c *Caller) CreateVault(params *api.VaultParams) (*api.Vault, error) {
	return write(c, func(t *tx) (*api.Vault, error) {
		if err := t.vaults().room(c.settings.maxVaults); err != nil {
			return nil, err
		}
		return t.saveVault(&vault{api.Vault{ID: newID("vlt_"), Object: "vault", CreatedAt: now(), Label: stateLabel("sealed_by_server_token")}}, params)
	})
}

// UpdateVault changes a vault.
func (c *Caller) UpdateVault(id string, params *api.VaultParams) (*api.Vault, error) {
	return write(c, func(t *tx) (*api.Vault, error) {
		v, err := t.vaults().find(id)
		if err != nil {
			return nil, err
		}
		return t.saveVault(v, params)
	})
}

func (t *tx) saveVault(v *vault, params *api.VaultParams) (*api.Vault, error) {
	update(&v.Vault.Name, params.Name)
	updateMetadata(&v.Vault.Metadata, params.Metadata)
	t.vaults().put(v.Vault.ID, v)
	return v.show(), cmp.Or(checkLength("name", params.Name, maxName), checkMetadata(params.Metadata))
}

// fits applies the filters of vaults and credentials, none of which is ever archived.
func fits(params *api.VaultListParams) (func(metadata map[string]string) bool, error) {
	if !slices.Contains([]string{"", "active", "archived"}, params.Status) {
		return nil, invalid("status", "must be active or archived")
	}
	return func(metadata map[string]string) bool {
		return params.Status != "archived" && hasPairs(metadata, params.Metadata)
	}, nil
}

// Vaults lists the vaults.
func (c *Caller) Vaults(params *api.VaultListParams) (*api.List[api.Vault], error) {
	keep, err := fits(params)
	if err != nil {
		return nil, err
	}
	return read(c, func(t *tx) (*api.List[api.Vault], error) {
		return list(t.vaults(), &params.ListParams, func(v *api.Vault) bool { return keep(v.Metadata) })
	})
}

// Vault describes a vault.
func (c *Caller) Vault(id string) (*api.Vault, error) {
	return read(c, func(t *tx) (*api.Vault, error) { return show(t.vaults(), id) })
}

// DeleteVault removes a vault and its credentials.
func (c *Caller) DeleteVault(id string) (*api.Deleted, error) {
	return write(c, func(t *tx) (*api.Deleted, error) { return remove(t.vaults(), id, "vault") })
}

// CreateCredential stores a token.
func (c *Caller) CreateCredential(vaultID string, params *api.CredentialParams) (*api.Credential, error) {
	return write(c, inVault(vaultID, func(credentials table[credential]) (*api.Credential, error) {
		auth := params.Auth
		switch {
		case params.Name == nil:
			return nil, invalid("name", "is needed")
		case auth == nil:
			return nil, invalid("auth", "is needed")
		case auth.Type != "static_bearer" && auth.Type != "mcp_oauth":
			return nil, invalid("auth.type", "must be static_bearer or mcp_oauth")
		}
		if err := cmp.Or(c.checkPublicURL("auth.mcp_server_url", auth.MCPServerURL, c.settings.allowPrivate), credentials.room(maxCredentials)); err != nil {
			return nil, err
		}
		return c.saveCredential(credentials, &credential{Credential: api.Credential{
			ID: newID("cred_"), Object: "vault.credential", VaultID: vaultID, CreatedAt: now(),
			Auth: api.Auth{Type: auth.Type, MCPServerURL: auth.MCPServerURL}, Label: stateLabel("sealed_by_server_token", "secret_known_to_agent"),
		}}, params)
	}))
}

// UpdateCredential changes a credential, for the turns that are submitted from now on.
func (c *Caller) UpdateCredential(vaultID, id string, params *api.CredentialParams) (*api.Credential, error) {
	return write(c, inVault(vaultID, func(credentials table[credential]) (*api.Credential, error) {
		stored, err := credentials.find(id)
		if err != nil {
			return nil, err
		}
		return c.saveCredential(credentials, stored, params)
	}))
}

func (c *Caller) saveCredential(credentials table[credential], stored *credential, params *api.CredentialParams) (*api.Credential, error) {
	public := &stored.Credential
	if params.Name != nil {
		if public.Name = *params.Name; public.Name == "" || len(public.Name) > maxName {
			return nil, invalid("name", "must have 1 to %d bytes", maxName)
		}
	}
	if params.Auth != nil {
		if err := c.changeAuth(stored, params.Auth); err != nil {
			return nil, err
		}
	}
	updateMetadata(&public.Metadata, params.Metadata)
	public.UpdatedAt = now()
	credentials.put(public.ID, stored)
	return public, checkMetadata(params.Metadata)
}

func (c *Caller) changeAuth(stored *credential, given *api.AuthParams) error {
	auth := &stored.Credential.Auth
	field, token, stray := "auth.token", given.Token, map[string]bool{"auth.access_token": given.AccessToken != "", "auth.expires_at": orEmpty(given.ExpiresAt) != ""}
	if auth.Type == "mcp_oauth" {
		field, token, stray = "auth.access_token", given.AccessToken, map[string]bool{"auth.token": given.Token != ""}
	}
	server, _ := url.Parse(auth.MCPServerURL) // It was checked.
	// A token that was read from a file often has its line ending.
	switch token = strings.TrimSpace(token); {
	case given.Type != auth.Type:
		return invalid("auth.type", "must stay %s", auth.Type)
	case given.MCPServerURL != "" && given.MCPServerURL != auth.MCPServerURL:
		return invalid("auth.mcp_server_url", "cannot change; make a new credential")
	case token == "" && (stored.Tokens == nil || auth.Type != "mcp_oauth"):
		return invalid(field, "is needed")
	case len(token) > maxToken || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return invalid(field, "must be one line of up to %d bytes", maxToken)
	case given.Networking != nil && (given.Networking.Type != "limited" || slices.ContainsFunc(given.Networking.AllowedHosts, func(host string) bool { return !strings.EqualFold(host, server.Hostname()) })):
		return invalid("auth.networking", "can only be limited to %s", server.Hostname())
	}
	for param, set := range stray {
		if set {
			return invalid(param, "does not go with the type %s", auth.Type)
		}
	}
	if expiry := orEmpty(given.ExpiresAt); expiry != "" {
		if _, err := time.Parse(time.RFC3339, expiry); err != nil {
			return invalid("auth.expires_at", "must be a time like 2030-01-31T12:00:00Z")
		}
	}
	if token != "" {
		tokens, _ := stored.Tokens.open(c.Engine, "") // What is lost needs no remembering.
		stored.Tokens, auth.ExpiresAt = seal(c.Engine, append([]string{token}, tokens[:min(len(tokens), maxTokens-1)]...)), nil
	}
	update(&auth.ExpiresAt, given.ExpiresAt)
	return nil
}

// Credentials lists a vault's credentials.
func (c *Caller) Credentials(vaultID string, params *api.VaultListParams) (*api.List[api.Credential], error) {
	keep, err := fits(params)
	if err != nil {
		return nil, err
	}
	return read(c, inVault(vaultID, func(credentials table[credential]) (*api.List[api.Credential], error) {
		return list(credentials, &params.ListParams, func(c *api.Credential) bool { return keep(c.Metadata) })
	}))
}

// Credential describes a credential.
func (c *Caller) Credential(vaultID, id string) (*api.Credential, error) {
	return read(c, inVault(vaultID, func(credentials table[credential]) (*api.Credential, error) { return show(credentials, id) }))
}

// DeleteCredential removes a credential.
func (c *Caller) DeleteCredential(vaultID, id string) (*api.Deleted, error) {
	return write(c, inVault(vaultID, func(credentials table[credential]) (*api.Deleted, error) {
		return remove(credentials, id, "vault.credential")
	}))
}

// checkVaults returns the ids without repeats.
func (t *tx) checkVaults(ids []string) ([]string, error) {
	distinct := []string{}
	for _, id := range ids {
		if !t.vaults().has(id) {
			return nil, about("vault_ids", t.vaults().missing(id))
		}
		if !slices.Contains(distinct, id) {
			distinct = append(distinct, id)
		}
		if len(distinct) > maxVaultIDs {
			return nil, invalid("vault_ids", "may have up to %d entries", maxVaultIDs)
		}
	}
	return distinct, nil
}

// pairing is the credential of a tool.
type pairing struct{ Vault, Credential string }

// pair finds the attached credential of each tool that has one, by the tool's label.
func (t *tx) pair(tools []api.Tool, vaultIDs []string) (map[string]pairing, error) {
	var attached []*api.Credential
	for _, id := range vaultIDs {
		for c := range t.credentials(id).all {
			attached = append(attached, c.show())
		}
	}
	pairs := map[string]pairing{}
	for i, tool := range tools {
		param, chosen := fmt.Sprintf("agent.tools[%d].credential_id", i), orEmpty(tool.CredentialID)
		var fitting []pairing
		known := false
		for _, c := range attached {
			if known = known || c.ID == chosen; (chosen == "" || c.ID == chosen) && origin(c.Auth.MCPServerURL) == origin(tool.Transport.ServerURL) {
				fitting = append(fitting, pairing{c.VaultID, c.ID})
			}
		}
		switch {
		case chosen != "" && !known:
			return nil, about(param, contract.ErrCredentialNotFound.Errorf("no attached vault has the credential %q", clip(chosen, 100)))
		case chosen != "" && len(fitting) == 0:
			return nil, about(param, contract.ErrCredentialMismatch.Errorf("%s is not for the server of the tool %s", chosen, tool.ServerLabel))
		case chosen == "" && headerName(tool.Transport.Headers, "Authorization") != "":
			// The tool brings its own.
		case len(fitting) > 1:
			return nil, about(param, contract.ErrCredentialAmbiguous.Errorf("%d credentials fit the tool %s", len(fitting), tool.ServerLabel))
		case len(fitting) == 1:
			pairs[tool.ServerLabel] = fitting[0]
		}
	}
	return pairs, nil
}

// token returns the current value of a credential.
func (t *tx) token(p pairing) (string, error) {
	stored := t.credentials(p.Vault).get(p.Credential)
	if stored == nil {
		return "", contract.ErrCredentialUnavailable.Errorf("the credential %s was deleted", p.Credential).Suggest("Make a new session.")
	}
	if expiry, err := time.Parse(time.RFC3339, orEmpty(stored.Credential.Auth.ExpiresAt)); err == nil && time.Now().After(expiry) {
		return "", contract.ErrCredentialExpired.Errorf("the credential %s expired at %s", p.Credential, expiry.Format(time.RFC3339))
	}
	tokens, err := stored.Tokens.open(t.Engine, "the token of "+p.Credential)
	if err != nil {
		return "", err
	}
	return tokens[0], nil
}

// allTokens returns what the owner's vaults hold or held. Any of it may be lying in a shared workspace.
func (t *tx) allTokens() (all []string) {
	for _, id := range t.vaults().ids() {
		for c := range t.credentials(id).all {
			tokens, _ := c.Tokens.open(t.Engine, "") // What is lost cannot be looked for.
			all = append(all, tokens...)
		}
	}
	return all
}
