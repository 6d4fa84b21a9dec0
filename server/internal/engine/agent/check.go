package agent

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const (
	maxName = 256
	maxURL  = 2048
)

// invalid refuses a field. The message goes on from its name.
func invalid(param, format string, args ...any) error {
	return about(param, contract.ErrInvalidArgument.Errorf("%s %s", param, fmt.Sprintf(format, args...)))
}

// about names the field that an error is about.
func about(param string, err error) error {
	if err == nil {
		return nil
	}
	named := *contract.AsError(err)
	named.Param = param
	return &named
}

func checkLength(param string, text *string, most int) error {
	if text != nil && utf8.RuneCountInString(*text) > most {
		return invalid(param, "may have up to %d characters", most)
	}
	return nil
}

func checkMetadata(metadata map[string]string) error {
	if len(metadata) > 16 {
		return invalid("metadata", "may have up to 16 pairs")
	}
	for key, value := range metadata {
		if key == "" || utf8.RuneCountInString(key) > 64 || utf8.RuneCountInString(value) > 512 {
			return invalid("metadata", "takes keys of 1 to 64 characters, and values of up to 512")
		}
	}
	return nil
}

// checkURL never quotes the URL, which may hold a secret.
func checkURL(param, raw string) (*url.URL, error) {
	parsed, err := url.Parse(raw)
	if err != nil || len(raw) > maxURL || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" || strings.Contains(raw, " ") {
		return nil, invalid(param, "must be an http or https URL of up to %d bytes", maxURL)
	}
	if parsed.User != nil || strings.ContainsAny(raw, "?#") {
		return nil, invalid(param, "must have no user name, query or fragment")
	}
	if port, err := strconv.ParseUint(parsed.Port(), 10, 16); parsed.Port() != "" && (err != nil || port == 0) {
		return nil, invalid(param, "must have a port from 1 to 65535")
	}
	return parsed, nil
}

// checkPublicURL is for an address that is sent a secret, or that the server itself calls.
func (e *Engine) checkPublicURL(param, raw string, allowHTTP bool) error {
	parsed, err := checkURL(param, raw)
	if err != nil {
		return err
	}
	if !publicnet.MayBePublic(parsed.Hostname()) && !e.settings.allowPrivate {
		return invalid(param, "must name a public host, unless the server has %sALLOW_PRIVATE_URLS=1", settingPrefix)
	}
	if parsed.Scheme != "https" && !allowHTTP {
		return invalid(param, "must be https")
	}
	return nil
}

// origin returns the scheme, host and port of a URL that was checked.
func origin(raw string) string {
	parsed, _ := url.Parse(raw)
	port := parsed.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443"}[parsed.Scheme]
	}
	return parsed.Scheme + " " + strings.ToLower(parsed.Hostname()) + " " + port
}

// clip keeps the first characters of a text.
func clip(text string, most int) string {
	for at := range text {
		if most--; most < 0 {
			return text[:at]
		}
	}
	return text
}

// orNull is how an empty text is shown.
func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// update applies a field of a request to one that may be null.
func update(field **string, given *string) {
	if given != nil {
		*field = orNull(*given)
	}
}

// updateMetadata leaves an object rather than null.
func updateMetadata(field *map[string]string, given map[string]string) {
	if given != nil {
		*field = given
	} else if *field == nil {
		*field = map[string]string{}
	}
}

func hasPairs(metadata, wanted map[string]string) bool {
	for key, value := range wanted {
		if got, ok := metadata[key]; !ok || got != value {
			return false
		}
	}
	return true
}

func processLabel(differences ...string) api.Label {
	return api.Label{Local: true, Compute: "local_process", Differences: append([]string{}, differences...)}
}

func stateLabel(differences ...string) api.Label {
	return api.Label{Local: true, Compute: "local_state", Differences: append([]string{}, differences...)}
}

func deleted(id, object string) *api.Deleted {
	return &api.Deleted{ID: id, Object: object + ".deleted", Deleted: true, Label: stateLabel()}
}

// paging checks a limit and an order.
func paging(limit int, order string) (size int, descending bool, err error) {
	if limit < 0 || limit > 100 {
		return 0, false, invalid("limit", "must be from 1 to 100")
	}
	if order != "" && order != "asc" && order != "desc" {
		return 0, false, invalid("order", "must be asc or desc")
	}
	if limit == 0 {
		limit = 20
	}
	return limit, order != "asc", nil
}

// page lists ids, which are oldest first and its to reorder. load returns nil for one that is filtered out.
func page[T any](ids []string, params *api.ListParams, load func(id string) *T) (*api.List[T], error) {
	size, descending, err := paging(params.Limit, params.Order)
	if err != nil {
		return nil, err
	}
	if descending {
		slices.Reverse(ids)
	}
	if params.After != "" {
		at := slices.Index(ids, params.After)
		if at < 0 {
			return nil, about("after", contract.ErrCursorNotFound.Errorf("the list has no %q", clip(params.After, 100)))
		}
		ids = ids[at+1:]
	}
	list := &api.List[T]{Object: "list", Data: []T{}}
	for _, id := range ids {
		entry := load(id)
		if entry == nil {
			continue
		}
		if list.HasMore = len(list.Data) == size; list.HasMore {
			break
		}
		if list.Data, list.LastID = append(list.Data, *entry), &id; list.FirstID == nil {
			list.FirstID = &id
		}
	}
	return list, nil
}

// shown is a stored record, of which callers see a part.
type shown[T any] interface{ show() *T }

// list pages a table. keep may be nil.
func list[T any, R shown[T]](from table[R], params *api.ListParams, keep func(*T) bool) (*api.List[T], error) {
	return page(from.ids(), params, func(id string) *T {
		if entry := (*from.get(id)).show(); keep == nil || keep(entry) {
			return entry
		}
		return nil
	})
}

// show finds one entry of a table.
func show[T any, R shown[T]](from table[R], id string) (*T, error) {
	record, err := from.find(id)
	if err != nil {
		return nil, err
	}
	return (*record).show(), nil
}

// remove deletes an entry of a table, with the tables that belong to it.
func remove[R any](from table[R], id, object string) (*api.Deleted, error) {
	if !from.has(id) {
		return nil, from.missing(id)
	}
	from.delete(id)
	from.tx.drop(id)
	return deleted(id, object), nil
}
