package tools

import (
	"encoding/json"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// fields is free-form JSON.
type fields = map[string]any

// reply is what a tool has to say: text, or fields if it answers in JSON. With an error it is sent too.
type reply struct {
	text   string
	fields fields
	images []Image
	failed bool
}

// succeeded is the reply of a tool that has nothing to show for a failure but the error.
func succeeded(f fields, err error) (reply, error) {
	if err != nil {
		return reply{}, err
	}
	return reply{fields: f}, nil
}

// note adds a sentence to the field of that name.
func (r reply) note(sentence string) {
	if before, _ := r.fields["note"].(string); sentence != "" {
		r.fields["note"] = strings.TrimSpace(before + " " + sentence)
	}
}

func (r reply) result(err error, inJSON bool) Result {
	if coded := contract.AsError(err); coded != nil {
		// A message may quote an argument of any length.
		message := "[" + coded.Code + "] " + clip([]byte(coded.Message), 0, defaultMaxText)
		if r.fields == nil {
			r.fields = fields{}
		}
		r.fields["error"], r.fields["suggestion"] = message, coded.Suggestion
		r.text = joinLines(r.text, message, coded.Suggestion)
	}
	if inJSON {
		var text strings.Builder
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false) // a model reads this
		_ = encoder.Encode(r.fields) // they are text, numbers and lists of those
		r.text = strings.TrimSpace(text.String())
	}
	// Models' APIs refuse text that is empty or not UTF-8.
	if strings.TrimSpace(r.text) == "" {
		r.text = "[no output]"
	}
	return Result{Text: strings.ToValidUTF8(r.text, "\uFFFD"), Images: r.images, IsError: r.failed || err != nil, Cause: err}
}

// joinLines starts each part that is not empty on a line of its own.
func joinLines(parts ...string) string {
	var text string
	for _, part := range parts {
		if part != "" && text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += part
	}
	return text
}

// remark sets the tool's own words apart from a file's or a command's.
func remark(text string) string {
	if text == "" {
		return ""
	}
	return "[" + text + "]"
}
