package serve

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxBodyBytes = 1 << 20
	bodyTimeout  = 30 * time.Second
)

// request is a call of the control plane.
type request struct {
	*http.Request
	caller
	w    http.ResponseWriter
	body []byte
}

type handler func(*request) error

func (s *Service) authenticated(handle handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get(e2bapi.KeyHeader)
		if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); key == "" && strings.EqualFold(scheme, "Bearer") {
			key = strings.TrimSpace(bearer)
		}
		who, err := s.keys.admit(r.Context(), key)
		call := &request{Request: r, caller: who, w: w}
		if err == nil {
			err = call.read()
		}
		if err == nil {
			err = handle(call)
		}
		if err != nil {
			s.fail(w, statusOf(err), err, "")
		}
	})
}

// isText reports whether every database can hold s.
func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

func (r *request) read() (err error) {
	if query, _ := url.QueryUnescape(r.URL.RawQuery); !isText(r.URL.Path) || !isText(query) {
		return contract.ErrInvalidArgument.Errorf("the URL must be UTF-8 text without NUL")
	}
	controller := http.NewResponseController(r.w)
	_ = controller.SetReadDeadline(time.Now().Add(bodyTimeout)) // every connection of ours has deadlines
	if r.body, err = io.ReadAll(http.MaxBytesReader(r.w, r.Body, maxBodyBytes)); err != nil {
		return contract.ErrInvalidArgument.Errorf("the body must arrive within %v and have 1 MiB at most", bodyTimeout)
	}
	_ = controller.SetReadDeadline(time.Time{})
	return nil
}

// decode takes no body for an empty object.
func (r *request) decode(into any) error {
	if err := json.Unmarshal(r.body, into); err != nil && len(r.body) > 0 {
		return contract.ErrInvalidArgument.Errorf("the body: %w", err)
	}
	return nil
}

func (r *request) reply(status int, body any) error {
	writeJSON(r.w, status, body)
	return nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	if body == nil {
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller has gone
}

func statusOf(err error) int {
	for _, class := range []struct {
		status int
		kinds  []error
	}{
		{http.StatusNotFound, []error{contract.ErrSandboxNotFound, contract.ErrTemplateNotFound, contract.ErrResourceNotFound}},
		{http.StatusUnauthorized, []error{contract.ErrInvalidAPIKey, contract.ErrUnauthorized}},
		{http.StatusBadRequest, []error{contract.ErrInvalidArgument}},
		{http.StatusConflict, []error{contract.ErrConflict}},
		{http.StatusTooManyRequests, []error{contract.ErrQuotaExceeded, contract.ErrRateLimited}},
		{http.StatusNotImplemented, []error{contract.ErrNotSupported}},
	} {
		for _, kind := range class.kinds {
			if errors.Is(err, kind) {
				return class.status
			}
		}
	}
	return http.StatusInternalServerError
}

func (s *Service) fail(w http.ResponseWriter, status int, err error, sandboxID string) {
	if failure, ok := errors.AsType[store.Failure](err); ok {
		s.Log.Error("failed", "error", failure.Error())
		status, err = http.StatusServiceUnavailable, contract.ErrProvider.Errorf("the service's database does not answer").Suggest("Try again.")
	}
	coded := contract.AsError(err)
	if coded.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int((coded.RetryAfter+time.Second-1)/time.Second)))
	}
	if status == http.StatusInternalServerError && !errors.Is(err, context.Canceled) {
		s.Log.Error("failed", "code", coded.Code, "error", coded.Message)
	}
	writeJSON(w, status, e2bapi.Error{Code: status, Message: coded.Message, SandboxID: sandboxID, Kind: string(coded.Kind), Suggestion: coded.Suggestion})
}

// mapped never returns nil, which JSON would give as null.
func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
