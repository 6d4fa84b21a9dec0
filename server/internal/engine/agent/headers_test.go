package agent

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
)

func TestAConversationRefusesHeadersRatherThanForgetThem(t *testing.T) {
	c := withToken(t, t.TempDir(), "token")
	defer c.Close()
	give := func(conversation string, headers map[string]string) error {
		return c.transact(true, c.owner, func(t *tx) error {
			return t.log(conversation).rememberHeaders(seal(c.Engine, toolHeaders{"tool": headers}))
		})
	}
	many := map[string]string{}
	for i := range maxGivenHeaders {
		many[strconv.Itoa(i)] = "value"
	}
	for conversation, full := range map[string]map[string]string{"conv_many": many, "conv_long": {"A": strings.Repeat("v", maxGivenBytes-1)}} {
		if err := give(conversation, full); err != nil {
			t.Errorf("%s at the limit: %v", conversation, err)
		}
		if err := give(conversation, map[string]string{"B": "new"}); !errors.Is(err, contract.ErrAgentsLimit) {
			t.Errorf("%s past the limit: %v", conversation, err)
		}
		if err := give(conversation, full); err != nil {
			t.Errorf("%s with the same again: %v", conversation, err)
		}
	}
}
