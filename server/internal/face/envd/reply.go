package envd

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// Status returns the HTTP status that E2B's clients expect for an error. The REST
// routes answer 500 to some mistakes of the caller's, and these do not.
func Status(err *contract.Error) int {
	if err.Status != 0 && err.Status != http.StatusInternalServerError {
		return err.Status
	}
	switch err.RPCCode {
	case connect.CodeInvalidArgument.String():
		return http.StatusBadRequest
	case connect.CodePermissionDenied.String():
		return http.StatusForbidden
	case connect.CodeAlreadyExists.String():
		return http.StatusConflict
	}
	return http.StatusInternalServerError
}

func writeError(w http.ResponseWriter, err error) {
	coded := contract.AsError(err)
	reply := &envdv1.FilesError{Code: int32(Status(coded)), Message: text(coded.Message)}
	if !errors.As(err, new(signatureError)) {
		reply.Kind, reply.Suggestion = string(coded.Kind), coded.Suggestion
	}
	if coded.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(coded.RetryAfter/time.Second)))
	}
	body, _ := protojson.Marshal(reply)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(reply.Code))
	_, _ = w.Write(body)
}

func writeJSON(w http.ResponseWriter, reply any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(reply) // The caller has gone, if this fails.
}
