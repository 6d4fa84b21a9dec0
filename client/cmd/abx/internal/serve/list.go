package serve

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

func (s *Service) list(r *request) error {
	query := r.URL.Query()
	metadata, err := e2bapi.DecodeMetadata(query.Get("metadata"))
	var after time.Time
	if err == nil && query.Has("startedAfter") {
		after, err = time.Parse(time.RFC3339, query.Get("startedAfter"))
	}
	if err != nil {
		return contract.ErrInvalidArgument.Errorf("the query: %w", err)
	}
	states := strings.Join(append(query["state"], query["status"]...), ",")
	infos, err := s.sandboxesOf(r.Context(), r.team.ID)
	if err != nil {
		return err
	}
	sandboxes := []e2bapi.Sandbox{}
	for _, info := range infos {
		sandbox := s.describe(info)
		if info.State != provider.StateCreating && selects(metadata, sandbox) && !sandbox.StartedAt.Before(after) && slices.Contains([]string{"", sandbox.TemplateID, sandbox.Alias}, query.Get("template")) &&
			(states == "" || slices.Contains(strings.Split(states, ","), sandbox.State)) {
			sandboxes = append(sandboxes, sandbox)
		}
	}
	return replyPage(r, sandboxes, func(s e2bapi.Sandbox) string { return position(s.StartedAt, s.SandboxID) })
}

func selects(metadata map[string]string, sandbox e2bapi.Sandbox) bool {
	for key, want := range metadata {
		if got, ok := sandbox.Metadata[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// position sorts as text by time.
func position(created time.Time, id string) string {
	return fmt.Sprintf("%020d%s", created.UnixNano(), id)
}

// replyPage sends one page, newest first unless asked otherwise. The token is a
// position, so it stays good when items come and go, and on another copy of the service.
func replyPage[T any](r *request, items []T, positionOf func(T) string) error {
	query := r.URL.Query()
	limit, limitErr := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(e2bapi.PageSize)))
	offset, offsetErr := strconv.Atoi(cmp.Or(query.Get("offset"), "0"))
	last, tokenErr := base64.RawURLEncoding.DecodeString(query.Get("nextToken"))
	direction, known := map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]
	if cmp.Or(limitErr, offsetErr, tokenErr) != nil || limit < 1 || limit > e2bapi.PageSize || offset < 0 || !known {
		return contract.ErrInvalidArgument.Errorf("limit is from 1 to %d, order is asc or desc, and nextToken comes from the page before", e2bapi.PageSize)
	}
	slices.SortFunc(items, func(a, b T) int { return direction * strings.Compare(positionOf(a), positionOf(b)) })
	items = slices.DeleteFunc(items, func(item T) bool {
		return len(last) > 0 && direction*strings.Compare(positionOf(item), string(last)) <= 0
	})
	if items = items[min(offset, len(items)):]; len(items) > limit {
		items = items[:limit]
		r.w.Header().Set(e2bapi.NextTokenHeader, base64.RawURLEncoding.EncodeToString([]byte(positionOf(items[limit-1]))))
	}
	return r.reply(http.StatusOK, items)
}
