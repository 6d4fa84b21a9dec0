package journal

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

const (
	maxTextBytes = 2048
	// maxReminderBytes is how much of a command the later entries about it repeat.
	maxReminderBytes = 60
)

// Run is a command or a cell whose start is in the journal. A nil Run records nothing.
type Run struct {
	journal      *Journal
	id, reminder string
	began        time.Time
}

// Command records the start of a command. The values of those of its variables that look like
// secrets are masked.
func (j *Journal) Command(id, line string, env map[string]string) *Run {
	return j.begin(controlv1.EventKind_EVENT_KIND_COMMAND, id, line, env)
}

// Cell is [Journal.Command] for a cell of code.
func (j *Journal) Cell(id, language, source string, env map[string]string) *Run {
	return j.begin(controlv1.EventKind_EVENT_KIND_CELL, id, language+": "+source[:min(len(source), maxScannedBytes)], env)
}

func (j *Journal) begin(kind controlv1.EventKind, id, text string, env map[string]string) *Run {
	if j == nil {
		return nil
	}
	j.HideVariables(env)
	text = j.clean(text)
	j.add(entry{kind: kind, commandID: id, message: text})
	return &Run{journal: j, id: id, reminder: shorten(text, maxReminderBytes), began: time.Now()}
}

// Limit records that the run has hit a limit. what is the server's own wording.
func (r *Run) Limit(what string) {
	if r != nil {
		r.journal.add(entry{kind: controlv1.EventKind_EVENT_KIND_LIMIT, commandID: r.id, message: what + ": " + r.reminder})
	}
}

// NearlyUsed reports whether the run has lasted about as long as a time limit, which is 0 for none.
// A client keeps such a limit too, and often ends the run just before the server would.
func (r *Run) NearlyUsed(limit time.Duration) bool {
	return r != nil && limit > 0 && time.Since(r.began) > limit-min(limit/2, 250*time.Millisecond)
}

// End records how the run ended, as in "exit status 3".
func (r *Run) End(exitCode int, status string) {
	if r == nil {
		return
	}
	took := time.Since(r.began)
	r.journal.add(entry{
		kind: controlv1.EventKind_EVENT_KIND_EXIT, commandID: r.id, exitCode: int32(exitCode), duration: took,
		message: r.journal.clean(status) + " after " + took.Round(time.Millisecond).String() + ": " + r.reminder,
	})
}

// File records a change that a call has made to a path. what is a verb, as in "removed".
func (j *Journal) File(what, path string) {
	if j != nil {
		j.add(entry{kind: controlv1.EventKind_EVENT_KIND_FILE, path: j.clean(path), message: j.clean(what + " " + path)})
	}
}

// Wrote is [Journal.File] for a file that has been written whole.
func (j *Journal) Wrote(path string, size int64) {
	if j != nil {
		j.File(fmt.Sprintf("wrote %d bytes to", size), path)
	}
}

var limitErrors = []error{
	contract.ErrRateLimited, contract.ErrConcurrencyLimited, contract.ErrPayloadTooLarge, contract.ErrFileSizeLimit,
	contract.ErrDiskFull, contract.ErrProcessLimit, contract.ErrTerminalLimit, contract.ErrAgentsLimit,
}

// Failed records a call that ended with err, if that was for a limit or for the policy.
func (j *Journal) Failed(endpoint contract.EndpointID, err error) {
	if j == nil || err == nil {
		return
	}
	coded := contract.AsError(err)
	var kind controlv1.EventKind
	switch {
	case slices.ContainsFunc(limitErrors, func(limit error) bool { return errors.Is(coded, limit) }):
		kind = controlv1.EventKind_EVENT_KIND_LIMIT
	case errors.Is(coded, contract.ErrPolicyDenied):
		kind = controlv1.EventKind_EVENT_KIND_DENIED
	default:
		return
	}
	j.add(entry{kind: kind, message: j.clean(string(endpoint) + ": " + coded.Message)})
}

// shorten returns valid UTF-8 that shares no memory with a longer text.
func shorten(text string, most int) string {
	if len(text) <= most {
		return strings.Clone(strings.ToValidUTF8(text, "?"))
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
