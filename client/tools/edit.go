package tools

import (
	"bytes"
	"context"
	"encoding/base64"
	"strings"

	"github.com/agent-sandbox-go/abx/client/tools/internal/textedit"
	"github.com/agent-sandbox-go/abx/contract"
)

type writeArgs struct {
	Path     string `json:"path" jsonschema:"A relative path starts at the work directory, wherever the shell is."`
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty" jsonschema:"utf-8 (the default) or base64."`
}

type editArgs struct {
	Path       string `json:"path" jsonschema:"A relative path starts at the work directory, wherever the shell is."`
	OldText    string `json:"old_text" jsonschema:"The exact text to replace. It must occur once, unless replace_all is set."`
	NewText    string `json:"new_text"`
	ReplaceAll bool   `json:"replace_all,omitempty"`
}

func editTools() []definition {
	return []definition{
		define("write_file", "Write a whole file, and make its directories.", (*Set).writeFile).inJSON(),
		define("edit_file", "Replace exact text in a file.", (*Set).editFile).inJSON(),
		define("apply_patch", "Add, change, rename or delete several files with one patch. If a hunk does not match, no file is changed.", (*Set).applyPatch),
	}
}

func (s *Set) writeFile(ctx context.Context, in writeArgs) (reply, error) {
	content := []byte(in.Content)
	binary, err := isBase64(in.Encoding)
	if binary {
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			err = contract.ErrInvalidArgument.Errorf("the content: %w", err)
		}
	}
	if err != nil {
		return reply{}, err
	}
	s.editing.Lock()
	defer s.editing.Unlock()
	return succeeded(fields{"success": true, "bytes_written": len(content)}, s.sandbox.Files().Write(ctx, in.Path, bytes.NewReader(content)))
}

func (s *Set) editFile(ctx context.Context, in editArgs) (reply, error) {
	s.editing.Lock()
	defer s.editing.Unlock()
	content, err := s.sandbox.Files().Read(ctx, in.Path)
	if err != nil {
		return reply{}, s.explainMissing(ctx, in.Path, err)
	}
	edited, count, err := textedit.Replace(in.Path, string(content), in.OldText, in.NewText, in.ReplaceAll)
	if err != nil {
		return reply{}, err
	}
	return succeeded(fields{"success": true, "replacements": count}, s.sandbox.Files().Write(ctx, in.Path, strings.NewReader(edited)))
}
