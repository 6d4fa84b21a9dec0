package serve

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

// logLevels are in rising order.
var logLevels = []string{"debug", "info", "warn", "error"}

// number reads a parameter of the query, which is absent or a whole number from 0 to most.
func (r *request) number(name string, absent, most int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < 0 || number > most {
		return 0, contract.ErrInvalidArgument.Errorf("%s must be a whole number from 0 to %d", name, most)
	}
	return number, nil
}

// maxUnixSeconds is in the year 9999.
const maxUnixSeconds = 253402300799

// logQuery reads the parameters that E2B's routes for logs have in common.
func (r *request) logQuery(maxLimit int64) (query store.LogQuery, err error) {
	offset, offsetErr := r.number("logsOffset", 0, math.MaxInt32)
	limit, limitErr := r.number("limit", maxLimit, maxLimit)
	start, startErr := r.number("start", 0, maxUnixSeconds*1000)
	cursor, cursorErr := r.number("cursor", start, maxUnixSeconds*1000)
	if err := cmp.Or(offsetErr, limitErr, startErr, cursorErr); err != nil {
		return query, err
	}
	level := slices.Index(logLevels, strings.ToLower(cmp.Or(r.URL.Query().Get("level"), logLevels[0])))
	backward, known := map[string]bool{"": false, "forward": false, "backward": true}[r.URL.Query().Get("direction")]
	if level < 0 || !known {
		return query, contract.ErrInvalidArgument.Errorf("level is one of %s, and direction is forward or backward", strings.Join(logLevels, ", "))
	}
	query = store.LogQuery{Levels: logLevels[level:], Backward: backward, Offset: int(offset), Limit: int(limit)}
	if cursor > 0 {
		query.From = time.UnixMilli(cursor)
	}
	return query, nil
}

// list reads a parameter that is repeated, or has commas, or both.
func (r *request) list(name string) []string {
	return strings.FieldsFunc(strings.Join(r.URL.Query()[name], ","), func(r rune) bool { return r == ',' || r == ' ' })
}
