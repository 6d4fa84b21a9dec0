package epp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"

	"github.com/agent-sandbox-go/abx/contract"
)

// The codes of the errors that the host tells apart.
const (
	CodeNotFound      = -32002
	CodeUnknownMethod = -32601
)

var kinds = map[int]contract.ErrorKind{
	-32000: contract.ErrProvider, -32001: contract.ErrAuthentication, CodeNotFound: contract.ErrResourceNotFound, -32003: contract.ErrFeatureNotSupported,
	-32004: contract.ErrQuotaExceeded, -32005: contract.ErrPluginTimeout, -32006: contract.ErrConfig,
}

// Error is a plugin's own.
type Error struct {
	Code    int
	Message string
	Data    errorData
}

type errorData struct {
	SDKCode    string `json:"sdk_code"`
	Suggestion string
	Retryable  bool
}

// UnmarshalJSON takes what it understands. JSON-RPC lets data be anything, such as a stack trace.
func (d *errorData) UnmarshalJSON(encoded []byte) error {
	type fields errorData
	_ = json.Unmarshal(encoded, (*fields)(d)) // a field of another form stays empty
	return nil
}

func (e *Error) Error() string { return e.Message }

func (e *Error) coded(id, method string) error {
	kind := cmp.Or(kinds[e.Code], contract.ErrPluginProtocol)
	for listed := range contract.ErrorKinds() {
		if e.Code <= -32000 && e.Code >= CodeNotFound && listed.Errorf("").Code == e.Data.SDKCode {
			kind = listed
			break
		}
	}
	// Whatever code the plugin adds, these calls can miss only the sandbox.
	if e.Code == CodeNotFound && strings.HasPrefix(method, "sandbox.") && method != "sandbox.create" {
		kind = contract.ErrSandboxNotFound
	}
	e.Message = fmt.Sprintf("%.2000s", e.Message)
	err := kind.Errorf("%s: %w", id, e)
	return err.Suggest(cmp.Or(fmt.Sprintf("%.1000s", e.Data.Suggestion), err.Suggestion))
}

// clean makes a plugin's words fit for an error: no secret, and nothing that steers a terminal.
func (p *process) clean(text string) string {
	for _, secret := range p.config.Secrets {
		text = strings.ReplaceAll(text, secret, "(hidden)")
	}
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text))
}
