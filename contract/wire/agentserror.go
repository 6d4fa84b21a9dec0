package wire

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/agents"
)

// AgentsStreamEnd is the comment that ends a stream of the agents group in good order.
const AgentsStreamEnd = "end"

// AgentsError is what the agents group sends under the name "error", in a reply or in a stream.
type AgentsError struct {
	agents.Failure
	Kind     string `json:"kind,omitzero"`
	Rule     string `json:"rule,omitzero"`
	Scope    string `json:"scope,omitzero"`
	Identity string `json:"identity,omitzero"`
	Limit    int64  `json:"limit,omitzero"`
	Label    struct {
		agents.Label
		// Runtimes is the route that says what the server offers.
		Runtimes string `json:"runtimes"`
	} `json:"x_agent_sandbox,omitzero"`
}

// ToAgentsError gives an error OpenAI's shape.
func ToAgentsError(err error) (status int, body AgentsError) {
	coded := contract.AsError(err)
	status = cmp.Or(coded.Status, http.StatusInternalServerError)
	body = AgentsError{Kind: string(coded.Kind), Rule: coded.Rule, Scope: coded.Scope, Identity: coded.Identity, Limit: coded.Limit}
	body.Message, body.Suggestion = coded.Message, coded.Suggestion
	switch {
	case status == http.StatusUnauthorized:
		body.Type = "authentication_error"
	case status == http.StatusForbidden:
		body.Type = "permission_error"
	case status == http.StatusNotFound:
		body.Type, body.Code = "not_found_error", contract.ErrObjectNotFound.Errorf("").WireCode
	case status == http.StatusTooManyRequests:
		body.Type = "rate_limit_error"
	case status >= http.StatusInternalServerError:
		body.Type = "server_error"
	default:
		body.Type = "invalid_request_error"
	}
	body.Code = cmp.Or(coded.WireCode, body.Code, strings.Replace(body.Type, "request_error", "request", 1))
	if coded.Param != "" {
		body.Param = &coded.Param
	}
	if coded.Kind == contract.ErrNotLocal {
		runtimes, _ := contract.LookupEndpoint(contract.EndpointAgentsRuntimesList)
		body.Label.Label = agents.Label{Local: true, Compute: "none", Differences: []string{"not_implemented_locally"}}
		body.Label.Runtimes = runtimes.Path
	}
	return status, body
}

// unmarshalAgentsError returns nil for a body of another shape.
func unmarshalAgentsError(id contract.EndpointID, status int, body []byte) *contract.Error {
	var reply struct{ Error AgentsError }
	if json.Unmarshal(body, &reply) != nil || reply.Error.Message == "" {
		return nil
	}
	sent := reply.Error
	coded := kindOfReply(id, status, errorBody{Kind: sent.Kind, Code: sent.Code, Type: sent.Type}).Errorf("%s", sent.Message)
	coded.Status, coded.Type, coded.WireCode, coded.Endpoint = cmp.Or(status, coded.Status), sent.Type, sent.Code, id
	coded.Rule, coded.Scope, coded.Identity, coded.Limit = sent.Rule, sent.Scope, sent.Identity, sent.Limit
	if sent.Param != nil {
		coded.Param = *sent.Param
	}
	return coded.Suggest(cmp.Or(sent.Suggestion, coded.Suggestion))
}
