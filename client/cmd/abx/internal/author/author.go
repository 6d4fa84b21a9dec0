// Package author has a language model write a template. The model only returns text: this package
// checks it, and the caller tries it in a sandbox. What fails goes back to the model.
package author

import (
	"context"
	_ "embed"
	"errors"
	"strings"
	text "text/template"

	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

// maxFeedbackBytes bounds what the model is told of one failure.
const maxFeedbackBytes = 8 << 10

//go:embed instructions.txt
var instructions string

// Job is a template to write.
type Job struct {
	Description string
	// Name is left to the model if it is empty.
	Name string
	// Base, unless empty, is the only image that the Dockerfile may name.
	Base    string
	Profile template.Profile
	// Attempts is how many answers the model may give.
	Attempts int

	// Try builds and runs a draft. It returns a [Fault] if the model may be able to mend it.
	Try func(context.Context, *Draft) error
	// Ask puts the model's question to the user.
	Ask func(ctx context.Context, question string) (string, error)
	// Note reports progress.
	Note func(format string, args ...any)
}

// Fault is a mistake in a draft. Its text is sent to the model.
type Fault string

func (f Fault) Error() string { return string(f) }

// Write returns the first draft that passes job.Try.
func Write(ctx context.Context, model *Model, job Job) (*Draft, error) {
	var system strings.Builder
	if err := text.Must(text.New("").Parse(instructions)).Execute(&system, job); err != nil {
		return nil, err
	}
	conversation := []message{{"system", system.String()}, {"user", job.Description}}
	last := "it only asked questions"
	for attempt := 1; attempt <= job.Attempts; attempt++ {
		job.Note("Attempt %d of %d: asking %s", attempt, job.Attempts, model.name)
		answer, err := model.complete(ctx, conversation)
		if err != nil {
			return nil, err
		}
		draft, err := parse(answer, job.Name)
		var next string
		switch {
		case err != nil:
		case draft.question != "":
			next, err = job.Ask(ctx, draft.question)
		default:
			if err = job.Try(ctx, draft); err == nil {
				return draft, nil
			}
		}
		if fault, ok := errors.AsType[Fault](err); ok {
			last = shorten(string(fault))
			job.Note("That failed: %s", last)
			next = "That failed:\n\n" + last + "\n\nMend it, and answer again with every file."
		} else if err != nil {
			return nil, err
		}
		conversation = append(conversation, message{"assistant", answer}, message{"user", next})
	}
	return nil, contract.ErrTemplateGeneration.Errorf("the model wrote no template that works, with --attempts %d: %s", job.Attempts, last)
}

// shorten keeps the start of a failure, which names the step, and its end, which has the cause.
func shorten(failure string) string {
	if len(failure) > maxFeedbackBytes {
		failure = failure[:maxFeedbackBytes/4] + "\n[...]\n" + failure[len(failure)-maxFeedbackBytes*3/4:]
	}
	return strings.ToValidUTF8(failure, "")
}
