package wire

import (
	"errors"
	"time"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// ToRPCError returns err as a Connect error that [FromRPCError] restores.
// It returns nil for nil, and a Connect error as it is.
func ToRPCError(err error) error {
	if _, done := err.(*connect.Error); done || err == nil { //nolint:errorlint // a wrapped one is only a cause
		return err
	}
	coded := contract.AsError(err)
	var code connect.Code
	if code.UnmarshalText([]byte(coded.RPCCode)) != nil {
		code = connect.CodeInternal
	}
	rpcErr := connect.NewError(code, errors.New(coded.Message))
	detail := &abxv1.ErrorDetail{
		Kind: string(coded.Kind), Endpoint: string(coded.Endpoint), Rule: coded.Rule, Scope: coded.Scope,
		Identity: coded.Identity, Limit: coded.Limit, RetryAfterSeconds: int64(coded.RetryAfter / time.Second),
	}
	if coded.Suggestion != coded.Kind.Errorf("").Suggestion {
		detail.Suggestion = coded.Suggestion
	}
	if packed, err := connect.NewErrorDetail(detail); err == nil {
		rpcErr.AddDetail(packed)
	}
	return rpcErr
}

// FromRPCError returns the error that an abx server sent, or nil if err came
// from anywhere else.
func FromRPCError(err error) *contract.Error {
	rpcErr, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return nil
	}
	for _, packed := range rpcErr.Details() {
		value, _ := packed.Value()
		detail, ok := value.(*abxv1.ErrorDetail)
		if !ok {
			continue
		}
		coded := contract.ErrorKind(detail.GetKind()).Errorf("%s", rpcErr.Message())
		coded.Endpoint = contract.EndpointID(detail.GetEndpoint())
		coded.Rule, coded.Scope, coded.Identity = detail.GetRule(), detail.GetScope(), detail.GetIdentity()
		coded.Limit = detail.GetLimit()
		coded.RetryAfter = time.Duration(detail.GetRetryAfterSeconds()) * time.Second
		if detail.GetSuggestion() != "" {
			coded.Suggestion = detail.GetSuggestion()
		}
		return coded
	}
	return nil
}
