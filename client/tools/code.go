package tools

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	codeTimeout = 30 * time.Second
	maxImages   = 10
)

type codeArgs struct {
	Code     string  `json:"code" jsonschema:"The source to run."`
	Language string  `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript, r, java or shell."`
	Timeout  float64 `json:"timeout,omitempty" jsonschema:"Seconds before it is interrupted. 30 by default."`
}

func codeTools() []definition {
	return []definition{
		define("run_code", "Run code in an interpreter whose variables last between calls. Returns the output, the last expression, and figures as images.",
			(*Set).runCode).withTimeout(codeTimeout).inJSON(),
	}
}

func (s *Set) runCode(ctx context.Context, in codeArgs) (reply, error) {
	if strings.EqualFold(in.Language, "shell") {
		in.Language = "bash"
	}
	limited, cancel := context.WithTimeout(ctx, seconds(in.Timeout, codeTimeout))
	defer cancel()
	run, err := s.sandbox.RunCode(limited, client.Code{Language: in.Language, Source: in.Code, OutputLimit: maxSaved})

	result := client.Result{Stdout: run.Stdout, Stderr: run.Stderr, StdoutOmitted: run.StdoutOmitted, StderrOmitted: run.StderrOmitted}
	if run.Error != nil || err != nil {
		result.ExitCode = 1
	}
	r := s.commandReply(ctx, result)
	var texts []string
	var unfit *contract.Error
	for _, shown := range run.Results {
		data := shown.PNG
		if len(data) == 0 {
			data = shown.JPEG
		}
		if len(data) == 0 {
			texts = append(texts, cmp.Or(shown.Markdown, shown.Text))
			continue
		}
		picture, err := imageReply("a figure", data)
		r.images, unfit = append(r.images, picture.images...), cmp.Or(unfit, contract.AsError(err))
	}
	if unfit != nil {
		r.note("Not shown: " + unfit.Message + ". " + unfit.Suggestion)
	}
	if len(r.images) > maxImages {
		r.note(fmt.Sprintf("Only the last %d of %d images are shown.", maxImages, len(r.images)))
		r.images = r.images[len(r.images)-maxImages:]
	}
	if run.Restarted {
		r.note("The interpreter had died, so this code began with no state.")
	}
	if run.Stateless {
		r.note("This sandbox keeps no state between calls.")
	}
	optional := [][2]string{{"result", strings.Join(texts, "\n")}}
	if run.Error != nil {
		optional = append(optional, [2]string{"error", run.Error.Error()}, [2]string{"traceback", run.Error.Traceback})
	}
	for _, field := range optional {
		if name, text := field[0], field[1]; text != "" {
			s.put(ctx, r, name, []byte(text), 0)
		}
	}
	return r, err
}
