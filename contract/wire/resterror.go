package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const maxErrorText = 1000

type errorBody struct {
	Error      string              `json:"error"`
	Type       string              `json:"type"`
	Code       string              `json:"code,omitempty"`
	Endpoint   contract.EndpointID `json:"endpoint,omitempty"`
	Rule       string              `json:"rule,omitempty"`
	Scope      string              `json:"scope,omitempty"`
	Identity   string              `json:"identity,omitempty"`
	Limit      int64               `json:"limit,omitempty"`
	RetryAfter int64               `json:"retry_after,omitempty"`
	// Only abx-server sends these two.
	Kind       string `json:"kind,omitempty"`
	Suggestion string `json:"suggestion,omitempty"`
}

// MarshalError returns the status and the body of the REST reply for an error
// of an endpoint. The id is empty if no route matched.
func MarshalError(id contract.EndpointID, err error) (status int, body []byte) {
	coded := contract.AsError(err)
	fallback := contract.ErrServer.Errorf("")
	reply := errorBody{
		Error: coded.Message, Type: cmp.Or(coded.Type, fallback.Type), Code: coded.WireCode,
		Rule: coded.Rule, Scope: coded.Scope, Identity: coded.Identity, Limit: coded.Limit,
		RetryAfter: int64((coded.RetryAfter + time.Second - 1) / time.Second),
		Kind:       string(coded.Kind), Suggestion: coded.Suggestion,
	}
	switch coded.Kind {
	case contract.ErrUnauthorized:
		reply.Error = coded.WireCode
	case contract.ErrAmbiguousCredentials, contract.ErrPayloadTooLarge:
	default:
		if reply.Code != "" {
			reply.Endpoint = id
		}
	}
	body, _ = json.Marshal(reply) // Strings and integers always encode.
	return cmp.Or(coded.Status, fallback.Status), body
}

// UnmarshalError returns the error that a REST reply of status 400 or more
// stands for, whichever server or proxy sent it.
func UnmarshalError(id contract.EndpointID, status int, body []byte) *contract.Error {
	if coded := unmarshalAgentsError(id, status, body); coded != nil {
		return coded
	}
	var reply errorBody
	_ = json.Unmarshal(body, &reply) // What does not fit stays empty.
	if reply.Error == "" && !json.Valid(body) {
		reply.Error = strings.ToValidUTF8(strings.TrimSpace(string(body[:min(len(body), maxErrorText)])), "")
	}
	coded := kindOfReply(id, status, reply).Errorf("%s",
		cmp.Or(reply.Error, strings.TrimSpace(fmt.Sprint("the server replied ", status, " ", http.StatusText(status)))))
	coded.Status, coded.Type, coded.WireCode, coded.Endpoint = status, reply.Type, reply.Code, cmp.Or(reply.Endpoint, id)
	coded.Rule, coded.Scope, coded.Identity, coded.Limit = reply.Rule, reply.Scope, reply.Identity, reply.Limit
	coded.RetryAfter = time.Duration(reply.RetryAfter) * time.Second
	return coded.Suggest(cmp.Or(reply.Suggestion, coded.Suggestion))
}

func kindOfReply(id contract.EndpointID, status int, reply errorBody) contract.ErrorKind {
	var byCode, byType contract.ErrorKind
	for kind := range contract.ErrorKinds() {
		switch sample := kind.Errorf(""); {
		case string(kind) == reply.Kind:
			return kind
		case sample.Status != status:
		case reply.Code != "" && sample.WireCode == reply.Code:
			byCode = kind
		case sample.Type == reply.Type && sample.WireCode == "":
			byType = cmp.Or(byType, kind)
		}
	}
	switch {
	case byCode != "":
		return byCode
	case status == http.StatusUnauthorized:
		return contract.ErrUnauthorized
	case status == http.StatusRequestEntityTooLarge:
		return contract.ErrPayloadTooLarge
	case id == contract.EndpointRunCommand && status == http.StatusInternalServerError:
		return contract.ErrCommandFailed
	case byType == contract.ErrCommandNotFound && id != contract.EndpointRunCommand:
		return contract.ErrRouteNotFound
	case byType == "" || byType == contract.ErrUnknown:
		return contract.ErrServer
	}
	return byType
}
