package agentsapi

import (
	"net/http"

	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent"
)

const (
	agentID      = "agent_id"
	vaultID      = "vault_id"
	credentialID = "credential_id"
	webhookID    = "webhook_endpoint_id"
)

func (h *handlers) AgentsRuntimesList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, _ *none) (*api.List[api.Runtime], error) { return c.Runtimes() })
}

func (h *handlers) AgentsDefinitionsCreate(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).CreateAgent)
}

func (h *handlers) AgentsDefinitionsList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).Agents)
}

func (h *handlers) AgentsDefinitionsGet(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, agentID, (*agent.Caller).Agent)
}

func (h *handlers) AgentsDefinitionsUpdate(w http.ResponseWriter, r *http.Request) error {
	return serveUpdate(h, w, r, agentID, (*agent.Caller).UpdateAgent)
}

func (h *handlers) AgentsDefinitionsDelete(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, agentID, (*agent.Caller).DeleteAgent)
}

func (h *handlers) AgentsVaultsCreate(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).CreateVault)
}

func (h *handlers) AgentsVaultsList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).Vaults)
}

func (h *handlers) AgentsVaultsGet(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, vaultID, (*agent.Caller).Vault)
}

func (h *handlers) AgentsVaultsUpdate(w http.ResponseWriter, r *http.Request) error {
	return serveUpdate(h, w, r, vaultID, (*agent.Caller).UpdateVault)
}

func (h *handlers) AgentsVaultsDelete(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, vaultID, (*agent.Caller).DeleteVault)
}

func (h *handlers) AgentsVaultCredentialsCreate(w http.ResponseWriter, r *http.Request) error {
	return serveUnder(h, w, r, vaultID, (*agent.Caller).CreateCredential)
}

func (h *handlers) AgentsVaultCredentialsList(w http.ResponseWriter, r *http.Request) error {
	return serveUnder(h, w, r, vaultID, (*agent.Caller).Credentials)
}

func (h *handlers) AgentsVaultCredentialsGet(w http.ResponseWriter, r *http.Request) error {
	return servePair(h, w, r, vaultID, credentialID, (*agent.Caller).Credential)
}

func (h *handlers) AgentsVaultCredentialsUpdate(w http.ResponseWriter, r *http.Request) error {
	return serveUpdate(h, w, r, credentialID, func(c *agent.Caller, id string, in *api.CredentialParams) (*api.Credential, error) {
		return c.UpdateCredential(r.PathValue(vaultID), id, in)
	})
}

func (h *handlers) AgentsVaultCredentialsDelete(w http.ResponseWriter, r *http.Request) error {
	return servePair(h, w, r, vaultID, credentialID, (*agent.Caller).DeleteCredential)
}

func (h *handlers) AgentsWebhooksCreate(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).CreateWebhook)
}

func (h *handlers) AgentsWebhooksList(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, (*agent.Caller).Webhooks)
}

func (h *handlers) AgentsWebhooksGet(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, webhookID, (*agent.Caller).Webhook)
}

func (h *handlers) AgentsWebhooksUpdate(w http.ResponseWriter, r *http.Request) error {
	return serveUpdate(h, w, r, webhookID, (*agent.Caller).UpdateWebhook)
}

func (h *handlers) AgentsWebhooksDelete(w http.ResponseWriter, r *http.Request) error {
	return serveID(h, w, r, webhookID, (*agent.Caller).DeleteWebhook)
}

func (h *handlers) AgentsWebhooksRotateSecret(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, _ *rotation) (*api.Webhook, error) {
		return c.RotateWebhook(r.PathValue(webhookID))
	})
}

func (h *handlers) AgentsWebhooksTest(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, in *api.WebhookTestParams) (*api.WebhookTest, error) {
		return c.TestWebhook(r.Context(), r.PathValue(webhookID), in)
	})
}

func (h *handlers) AgentsWebhookEventTypes(w http.ResponseWriter, r *http.Request) error {
	return serve(h, w, r, func(c *agent.Caller, _ *none) (*api.List[api.EventType], error) { return c.WebhookTypes() })
}
