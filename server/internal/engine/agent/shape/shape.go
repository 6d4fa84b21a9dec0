// Package shape has what all objects of the agents API share: checks of request fields,
// nullable values, labels and paged lists. It has no state.
package shape

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
	api "github.com/agent-sandbox-go/abx/contract/agents"
)

// MaxName is the limit on the length of a name.
const MaxName = 256

const (
	// SelfHosted is the type of every environment on this server.
	SelfHosted = "self_hosted"
	// DefaultEnvironment is the id that a session shows if it is bound to no environment.
	DefaultEnvironment = "env_agent_sandbox"
)

// Now returns the time as the API shows it, in Unix seconds.
func Now() int64 { return time.Now().Unix() }

// Invalid returns the error for a bad field. Its message is the field's name followed by the formatted text.
func Invalid(param, format string, args ...any) error {
	return About(param, contract.ErrInvalidArgument.Errorf("%s %s", param, fmt.Sprintf(format, args...)))
}

// About returns a copy of err that names the request field at fault. It returns nil for nil.
func About(param string, err error) error {
	if err == nil {
		return nil
	}
	named := *contract.AsError(err)
	named.Param = param
	return &named
}

// CheckLength refuses a text that has too many characters. A nil text passes.
func CheckLength(param string, text *string, most int) error {
	if text != nil && utf8.RuneCountInString(*text) > most {
		return Invalid(param, "may have up to %d characters", most)
	}
	return nil
}

// CheckMetadata refuses metadata that is past the API's limits.
func CheckMetadata(metadata map[string]string) error {
	if len(metadata) > 16 {
		return Invalid("metadata", "may have up to 16 pairs")
	}
	for key, value := range metadata {
		if key == "" || utf8.RuneCountInString(key) > 64 || utf8.RuneCountInString(value) > 512 {
			return Invalid("metadata", "takes keys of 1 to 64 characters, and values of up to 512")
		}
	}
	return nil
}

// Clip keeps the first characters of a text.
func Clip(text string, most int) string {
	for at := range text {
		most--
		if most < 0 {
			return text[:at]
		}
	}
	return text
}

// OrNull returns nil for an empty text, which the API shows as null.
func OrNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// OrEmpty returns "" for nil.
func OrEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// Update applies an optional field of a request: nil keeps the stored value, and "" clears it.
func Update(field **string, given *string) {
	if given != nil {
		*field = OrNull(*given)
	}
}

// UpdateMetadata replaces stored metadata if the request has some. The result is never nil, so it shows as {}.
func UpdateMetadata(field *map[string]string, given map[string]string) {
	if given != nil {
		*field = given
	} else if *field == nil {
		*field = map[string]string{}
	}
}

// HasPairs reports whether metadata contains every wanted key and value.
func HasPairs(metadata, wanted map[string]string) bool {
	for key, value := range wanted {
		if got, ok := metadata[key]; !ok || got != value {
			return false
		}
	}
	return true
}

// ProcessLabel marks an object that a local process produced, and lists how it differs from the hosted API's.
func ProcessLabel(differences ...string) api.Label {
	return api.Label{Local: true, Compute: "local_process", Differences: append([]string{}, differences...)}
}

// StateLabel marks an object that is only stored here, and lists how it differs from the hosted API's.
func StateLabel(differences ...string) api.Label {
	return api.Label{Local: true, Compute: "local_state", Differences: append([]string{}, differences...)}
}

// Deleted returns the reply to the deletion of an object.
func Deleted(id, object string) *api.Deleted {
	return &api.Deleted{ID: id, Object: object + ".deleted", Deleted: true, Label: StateLabel()}
}
