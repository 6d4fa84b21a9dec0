package shape

import (
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

// Paging checks the limit and the order of a list request, and fills in their defaults.
func Paging(limit int, order string) (size int, descending bool, err error) {
	if limit < 0 || limit > 100 {
		return 0, false, Invalid("limit", "must be from 1 to 100")
	}
	if order != "" && order != "asc" && order != "desc" {
		return 0, false, Invalid("order", "must be asc or desc")
	}
	if limit == 0 {
		limit = 20
	}
	return limit, order != "asc", nil
}

// Page returns one page of a list. ids must be oldest first, and may be reordered.
// load returns nil for an entry that the list leaves out.
func Page[T any](ids []string, params *api.ListParams, load func(id string) *T) (*api.List[T], error) {
	size, descending, err := Paging(params.Limit, params.Order)
	if err != nil {
		return nil, err
	}
	if descending {
		slices.Reverse(ids)
	}
	if params.After != "" {
		at := slices.Index(ids, params.After)
		if at < 0 {
			return nil, About("after", contract.ErrCursorNotFound.Errorf("the list has no %q", Clip(params.After, 100)))
		}
		ids = ids[at+1:]
	}
	list := &api.List[T]{Object: "list", Data: []T{}}
	for _, id := range ids {
		entry := load(id)
		if entry == nil {
			continue
		}
		list.HasMore = len(list.Data) == size
		if list.HasMore {
			break
		}
		list.Data = append(list.Data, *entry)
		list.LastID = &id
		if list.FirstID == nil {
			list.FirstID = &id
		}
	}
	return list, nil
}
