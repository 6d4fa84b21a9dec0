package agent

import (
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// These bound the different headers of all a conversation's responses. Past them a
// new one is refused, since forgetting an old one would let the agent repeat it.
const (
	maxGivenHeaders = 2000
	maxGivenBytes   = 4 << 20
)

// toolHeaders has the headers of each tool, by its label.
type toolHeaders map[string]map[string]string

type header struct{ Name, Value string }

func (h toolHeaders) all() (all []header) {
	for _, headers := range h {
		for name, value := range headers {
			all = append(all, header{name, value})
		}
	}
	return all
}

// token returns what follows the scheme of an Authorization header, or "".
func (h header) token() string {
	if !strings.EqualFold(h.Name, "Authorization") {
		return ""
	}
	return h.Value[strings.LastIndexByte(h.Value, ' ')+1:]
}

const givenKey = "given"

// headerRecord is kept apart from the session, which every turn writes several times.
func (l *sessionLog) headerRecord() table[sealed[[]header]] {
	return tableOf[sealed[[]header]](l.tx, "headers", "of", l.id, "headers")
}

// givenHeaders returns those of every response so far, all of which the agent may still know.
func (l *sessionLog) givenHeaders() ([]header, error) {
	stored := l.headerRecord().get(givenKey)
	if stored == nil {
		return nil, nil
	}
	given, err := stored.open(l.Engine, "the tools' earlier headers, which must be masked,")
	if err != nil {
		return nil, contract.AsError(err).Suggest("Start a new conversation.")
	}
	return given, nil
}

// rememberHeaders adds a response's headers to those that were given.
func (l *sessionLog) rememberHeaders(current sealed[toolHeaders]) error {
	headers, err := current.open(l.Engine, "the tools' headers")
	if err != nil {
		return err
	}
	given, err := l.givenHeaders()
	if err != nil {
		return err
	}
	known, size := len(given), 0
	for _, h := range headers.all() {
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
		return about("tools", contract.ErrAgentsLimit.
			Errorf("the tools of a conversation may have %d different headers, of %d bytes in all", maxGivenHeaders, maxGivenBytes).
			Suggest("Start a new conversation."))
	}
	l.headerRecord().put(givenKey, new(seal(l.Engine, given)))
	return nil
}
