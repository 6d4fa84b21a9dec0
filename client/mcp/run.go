package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agent-sandbox-go/abx/client"
)

const (
	// maxText is how much of one stream or file a model is given at a time.
	maxText   = 32 << 10
	maxImages = 10
)

// clip keeps the start and the end of long text. omitted counts what was taken out of its middle before.
func clip(text []byte, omitted int64) string {
	head, tail := text[:len(text)/2], text[len(text)/2:]
	if len(text) > maxText {
		head, tail = text[:maxText/2], text[len(text)-maxText/2:]
		omitted += int64(len(text) - maxText)
	}
	if omitted == 0 {
		return string(text)
	}
	return fmt.Sprintf("%s\n[... %d bytes cut ...]\n%s", head, omitted, tail)
}

// wholeCharacters leaves out a last character that is cut short, so that the next page begins with it.
func wholeCharacters(page []byte) []byte {
	for i := len(page) - 1; i >= max(0, len(page)-utf8.UTFMax); i-- {
		if utf8.RuneStart(page[i]) && !utf8.FullRune(page[i:]) {
			return page[:i]
		}
	}
	return page
}

func shellReply(result client.Result) reply {
	r := reply{failed: result.ExitCode != 0, fields: map[string]any{
		"stdout": clip(result.Stdout, result.StdoutOmitted), "stderr": clip(result.Stderr, result.StderrOmitted), "exit_code": result.ExitCode,
	}}
	if result.Reason != "" {
		r.fields["reason"] = result.Reason
	}
	if result.StillWriting {
		r.fields["note"] = "The output is incomplete: a process that the command left behind was still writing."
	}
	return r
}

type commandArgs struct {
	target
	Command string  `json:"command" jsonschema:"A shell line."`
	Cwd     string  `json:"cwd,omitempty" jsonschema:"The directory to run in."`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"Seconds before it is killed. 60 by default."`
}

type codeArgs struct {
	target
	Code     string  `json:"code" jsonschema:"The source to run."`
	Language string  `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript or shell."`
	Timeout  float64 `json:"timeout,omitempty" jsonschema:"Seconds before it is interrupted. 30 by default."`
}

func (s *Server) addRunTools() {
	tool(s, "run_command", "Run a shell line and wait for it. Long output keeps its start and end. For a server, use start_command.",
		func(ctx context.Context, s *session, in commandArgs) (reply, error) {
			timeout := seconds(in.Timeout, time.Minute)
			sb, err := s.use(ctx, in.target, timeout)
			if err != nil {
				return reply{}, err
			}
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			result, err := sb.Shell(ctx, in.Command, client.WithDir(in.Cwd), client.WithOutputLimit(maxText))
			return shellReply(result), err
		})
	tool(s, "run_code", "Run code in an interpreter whose variables last between calls. Returns the output, the last expression, and figures as images.",
		func(ctx context.Context, s *session, in codeArgs) (reply, error) {
			timeout := seconds(in.Timeout, 30*time.Second)
			sb, err := s.use(ctx, in.target, timeout)
			if err != nil {
				return reply{}, err
			}
			if strings.EqualFold(in.Language, "shell") {
				in.Language = "bash"
			}
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			run, err := sb.RunCode(ctx, client.Code{Language: in.Language, Source: in.Code})
			return codeReply(run, err != nil), err
		})
}

func codeReply(run client.Execution, broken bool) reply {
	result := client.Result{Stdout: run.Stdout, Stderr: run.Stderr, StdoutOmitted: run.StdoutOmitted, StderrOmitted: run.StderrOmitted}
	if run.Error != nil || broken {
		result.ExitCode = 1
	}
	r := shellReply(result)
	var texts, notes []string
	for _, shown := range run.Results {
		image := &sdk.ImageContent{Data: shown.PNG, MIMEType: "image/png"}
		if len(shown.PNG) == 0 {
			image = &sdk.ImageContent{Data: shown.JPEG, MIMEType: "image/jpeg"}
		}
		if len(image.Data) > 0 {
			r.images = append(r.images, image)
		} else {
			texts = append(texts, cmp.Or(shown.Markdown, shown.Text))
		}
	}
	if len(r.images) > maxImages {
		notes = append(notes, fmt.Sprintf("Only the last %d of %d images are shown.", maxImages, len(r.images)))
		r.images = r.images[len(r.images)-maxImages:]
	}
	if run.Restarted {
		notes = append(notes, "The interpreter had died, so this code began with no state.")
	}
	if run.Stateless {
		notes = append(notes, "This sandbox keeps no state between calls.")
	}
	optional := map[string]string{"result": strings.Join(texts, "\n"), "note": strings.Join(notes, " ")}
	if run.Error != nil {
		optional["error"], optional["traceback"] = run.Error.Error(), run.Error.Traceback
	}
	for name, text := range optional {
		if text != "" {
			r.fields[name] = clip([]byte(text), 0)
		}
	}
	return r
}
