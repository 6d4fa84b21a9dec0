package e2bapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// reply is a response whose body has been read.
type reply struct {
	*http.Response
	data []byte
}

func (r reply) errorBody() Error {
	var body Error
	_ = json.Unmarshal(r.data, &body) // a proxy's page leaves it empty
	return body
}

// lacksRoute reports whether the service may not have the route. If so it has done nothing,
// and an older route can be tried. A 404 for a missing template or sandbox looks the same,
// and the older route then gives that answer again.
func (r reply) lacksRoute() bool {
	if r.Header.Get(ServeHeader) != "" {
		return false
	}
	switch r.StatusCode {
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return true
	case http.StatusBadRequest:
		// These are the words of the OpenAPI validator in front of E2B's routes.
		message := r.errorBody().Message
		return strings.Contains(message, "no matching operation") || strings.Contains(message, "method not allowed")
	}
	return false
}

// failure returns the error for a reply that is not a success.
func (p *Plane) failure(call Call, r reply) error {
	body := r.errorBody()
	kind, suggestion := contract.ErrorKind(body.Kind), body.Suggestion
	if kind == "" {
		kind, suggestion = kindOf(call, r.StatusCode, body.Message)
	}
	if kind == contract.ErrTemplateNotFound && call.NotFound == contract.ErrResourceNotFound {
		kind = call.NotFound // the protocol takes a snapshot for a template
	}
	err := kind.Errorf("%s: %s", p.ProviderName, cmp.Or(body.Message, r.Status))
	if r.StatusCode == http.StatusTooManyRequests {
		seconds, _ := strconv.Atoi(r.Header.Get("Retry-After"))
		err.RetryAfter = time.Duration(max(seconds, 0)) * time.Second
	}
	return err.Suggest(cmp.Or(suggestion, err.Suggestion))
}

// kindOf says what a cloud means by a status. An empty suggestion leaves that of the kind.
func kindOf(call Call, status int, message string) (kind contract.ErrorKind, suggestion string) {
	switch status {
	case http.StatusBadRequest:
		return contract.ErrInvalidArgument, ""
	case http.StatusUnauthorized:
		return contract.ErrInvalidAPIKey, ""
	case http.StatusForbidden:
		if strings.Contains(strings.ToLower(message), "template") {
			return contract.ErrTemplateNotFound, "It belongs to another team. Use a key of that team, or have it made public."
		}
		return contract.ErrAuthentication, "The account may not do this. See its plan, its billing and its permissions in the cloud's console."
	case http.StatusNotFound:
		return cmp.Or(call.NotFound, contract.ErrSandboxNotFound), ""
	case http.StatusConflict:
		return contract.ErrConflict, ""
	case http.StatusTooManyRequests:
		return contract.ErrQuotaExceeded, ""
	case http.StatusNotImplemented:
		return contract.ErrFeatureNotSupported, ""
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return contract.ErrConnection, ""
	}
	return contract.ErrProvider, ""
}
