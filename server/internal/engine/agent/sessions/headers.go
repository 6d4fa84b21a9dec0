package sessions

import (
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/store"
)

// These bound the different headers of all a conversation's responses. Past them a
// new one is refused, since forgetting an old one would let the agent repeat it.
const (
	maxGivenHeaders = 2000
	maxGivenBytes   = 4 << 20
)

// ToolHeaders has the headers of each tool, by its label.
type ToolHeaders map[string]map[string]string

// Header is an HTTP header that is sent to a tool.
type Header struct{ Name, Value string }

// All returns the headers of every tool.
func (h ToolHeaders) All() (all []Header) {
	for _, headers := range h {
		for name, value := range headers {
			all = append(all, Header{name, value})
		}
	}
	return all
}

// Token returns what follows the scheme of an Authorization header, or "".
func (h Header) Token() string {
	if !strings.EqualFold(h.Name, "Authorization") {
		return ""
	}
	return h.Value[strings.LastIndexByte(h.Value, ' ')+1:]
}

const givenKey = "given"

// headerRecord is kept apart from the session, which every turn writes several times.
func (l *Log) headerRecord() store.Table[store.Sealed[[]Header]] {
	return store.TableOf[store.Sealed[[]Header]](l.Tx, "headers", "of", l.ID, "headers")
}

// GivenHeaders returns the headers of every response so far. The agent may still know any of them, so all stay masked.
func (l *Log) GivenHeaders() ([]Header, error) {
	stored := l.headerRecord().Get(givenKey)
	if stored == nil {
		return nil, nil
	}
	given, err := stored.Open(l.Tx.Store(), "the tools' earlier headers, which must be masked,")
	if err != nil {
		return nil, contract.AsError(err).Suggest("Start a new conversation.")
	}
	return given, nil
}

// RememberHeaders adds a response's headers to [Log.GivenHeaders].
func (l *Log) RememberHeaders(current store.Sealed[ToolHeaders]) error {
	headers, err := current.Open(l.Tx.Store(), "the tools' headers")
	if err != nil {
		return err
	}
	given, err := l.GivenHeaders()
	if err != nil {
		return err
	}
	known := len(given)
	size := 0
	for _, h := range headers.All() {
		if !slices.Contains(given, h) {
			given = append(given, h)
		}
	}
	if len(given) == known {
		return nil
	}
	for _, h := range given {
		size += len(h.Name) + len(h.Value)
	}
	if len(given) > maxGivenHeaders || size > maxGivenBytes {
		return shape.About("tools", contract.ErrAgentsLimit.
			Errorf("the tools of a conversation may have %d different headers, of %d bytes in all", maxGivenHeaders, maxGivenBytes).
			Suggest("Start a new conversation."))
	}
	l.headerRecord().Put(givenKey, new(store.Seal(l.Tx.Store(), given)))
	return nil
}
