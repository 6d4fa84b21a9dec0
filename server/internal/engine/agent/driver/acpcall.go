package driver

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
)

// acpUpdate has what is read of an update. It is looser than the protocol's own types,
// because much of what matters is in members that each agent shapes in its own way.
type acpUpdate struct {
	SessionUpdate, MessageID              string
	ToolCallID, Title, Name, Kind, Status string
	Content, RawInput, RawOutput          json.RawMessage
	Meta                                  struct {
		Usage                                    *acpUsage
		ToolName, ParentToolCallID, SubagentType string
	} `json:"_meta"`
}

type acpUsage struct{ InputTokens, OutputTokens, TotalTokens, CachedReadTokens, CachedWriteTokens, ThoughtTokens int64 }

// usage tells from the total whether the agent counts cached and thought tokens apart.
func (u *acpUsage) usage() Usage {
	used := Usage{Input: u.InputTokens, Cached: u.CachedReadTokens, CacheWrite: u.CachedWriteTokens, Output: u.OutputTokens, Reasoning: u.ThoughtTokens}
	apart := u.TotalTokens - u.InputTokens - u.OutputTokens
	if cached := u.CachedReadTokens + u.CachedWriteTokens; apart == cached || apart == cached+u.ThoughtTokens {
		used.Input, apart = used.Input+cached, apart-cached
	}
	if apart == u.ThoughtTokens {
		used.Output += apart
	}
	return used
}

// acpCall gathers the updates of one call.
type acpCall struct {
	Call
	kind, title string
	input       struct {
		Command                 json.RawMessage
		Cwd, Workdir, Directory string
		Prompt                  string
		SubagentType            string `json:"subagent_type"`
	}
	spawned bool // a subagent's own updates have come
}

func (c *acpClient) updateCall(agent string, u acpUpdate) {
	call := c.calls[u.ToolCallID]
	if call == nil {
		call = &acpCall{Call: Call{Key: u.ToolCallID}}
		c.calls[u.ToolCallID] = call
	}
	// The first title is most often the tool's name, and later ones describe the call.
	call.Name, call.kind, call.title = cmp.Or(u.Name, u.Meta.ToolName, call.Name, u.Title), cmp.Or(u.Kind, call.kind), cmp.Or(u.Title, call.title)
	if len(u.RawInput) > 0 && string(u.RawInput) != "null" {
		call.Arguments = u.RawInput
		_ = json.Unmarshal(u.RawInput, &call.input) // It may be any JSON.
	}
	call.Done, call.Failed = u.Status == "completed" || u.Status == "failed", u.Status == "failed"
	child := call.readResult(u)
	if u.Status == "pending" && call.input.Command == nil {
		return // Its arguments are still arriving.
	}

	report := call.Call
	report.Name = cmp.Or(report.Name, "tool")
	if call.kind == "execute" {
		report.Name, report.Command = "", cmp.Or(commandLine(call.input.Command), call.title, report.Name)
		report.Dir = cmp.Or(call.input.Workdir, call.input.Directory, call.input.Cwd, c.request.Dir)
	}
	for _, server := range c.request.Servers {
		for _, prefix := range []string{"mcp__" + server.Label + "__", server.Label + "_"} {
			if name, ok := strings.CutPrefix(call.Name, prefix); ok && report.Command == "" {
				report.Server, report.Name = server.Label, name
			}
		}
	}
	if call.Failed && report.Command == "" {
		report.Error, report.Output = cmp.Or(report.Output, "the call failed"), ""
	}
	c.sink.Tool(agent, report)
	if !call.Done {
		return
	}
	delete(c.calls, u.ToolCallID)
	var outcome error
	if call.Failed {
		outcome = classify(report.Error, "")
	}
	switch {
	case call.spawned:
		c.sink.Returned(call.Key, outcome)
	case call.input.SubagentType != "":
		// Only its task and its answer are known.
		child = cmp.Or(child, call.Key)
		c.sink.Spawned(child, agent, call.input.SubagentType, call.input.Prompt)
		c.sink.Text(child, "", false, report.Output)
		c.sink.Returned(child, outcome)
	}
}

// readResult takes the output and the exit code, and returns the id of a subagent if there is one.
func (call *acpCall) readResult(u acpUpdate) (child string) {
	var blocks []struct{ Content struct{ Text string } }
	_ = json.Unmarshal(u.Content, &blocks) // A diff or a terminal has no text.
	var texts []string
	for _, block := range blocks {
		if block.Content.Text != "" {
			texts = append(texts, block.Content.Text)
		}
	}
	shown := strings.Join(texts, "\n")

	var plain string
	var raw struct {
		Output     string
		Aggregated string `json:"aggregated_output"`
		ExitCode   *int
		SnakeCode  *int `json:"exit_code"`
		Metadata   struct {
			Exit      *int
			SessionID string
		}
	}
	isPlain := json.Unmarshal(u.RawOutput, &plain) == nil
	_ = json.Unmarshal(u.RawOutput, &raw) // It may be any JSON.
	call.ExitCode = cmp.Or(raw.Metadata.Exit, raw.ExitCode, raw.SnakeCode, call.ExitCode)
	call.Output = cmp.Or(raw.Output, raw.Aggregated, shown, plain, call.Output)

	// qwen shows a report of the command, and has the output itself as the raw one.
	const label = "\nExit Code: "
	if at := strings.LastIndex(shown, label); at >= 0 && isPlain && call.kind == "execute" {
		digits, _, _ := strings.Cut(shown[at+len(label):], "\n")
		if code, err := strconv.Atoi(digits); err == nil {
			call.ExitCode, call.Output = &code, plain
		}
	}
	return raw.Metadata.SessionID
}

// commandLine reads a command that is a string or a list of words.
func commandLine(command json.RawMessage) (line string) {
	var words []string
	if json.Unmarshal(command, &line) != nil && json.Unmarshal(command, &words) == nil {
		return strings.Join(words, " ")
	}
	return line
}
