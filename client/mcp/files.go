package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxListed     = 1000
	searchTimeout = time.Minute
)

type readArgs struct {
	target
	Path     string `json:"path"`
	Encoding string `json:"encoding,omitempty" jsonschema:"utf-8 (the default) or base64."`
	Offset   *int64 `json:"offset,omitempty" jsonschema:"Read 32 KiB from this byte. Without it, a long file gives its start and end."`
}

type writeArgs struct {
	target
	Path     string `json:"path"`
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty" jsonschema:"utf-8 (the default) or base64."`
}

type editArgs struct {
	target
	Path       string `json:"path"`
	OldText    string `json:"old_text" jsonschema:"The exact text to replace. It must occur once, unless replace_all is set."`
	NewText    string `json:"new_text"`
	ReplaceAll bool   `json:"replace_all,omitempty"`
}

type listArgs struct {
	target
	Path string `json:"path,omitempty" jsonschema:"A directory. The work directory by default."`
}

type searchArgs struct {
	listArgs
	Pattern string `json:"pattern,omitempty" jsonschema:"An extended regular expression to find in the files. Without it, the files are listed."`
	Glob    string `json:"glob,omitempty" jsonschema:"Only files with such names, such as *.go."`
}

func (s *Server) addFileTools() {
	tool(s, "read_file", "Read a file. Relative paths start at the work directory.", inSandbox(readFile))
	tool(s, "write_file", "Write a whole file, and make its directories.", inSandbox(writeFile))
	tool(s, "edit_file", "Replace exact text in a file.", inSandbox(editFile))
	tool(s, "list_files", "List a directory.", inSandbox(listFiles))
	tool(s, "search_files", "Find files by name, or lines in them, below a directory.", inSandbox(searchFiles))
}

func isBase64(encoding string) (bool, error) {
	switch strings.ToLower(encoding) {
	case "", "utf-8", "utf8":
		return false, nil
	case "base64":
		return true, nil
	}
	return false, contract.ErrInvalidArgument.Errorf("the encoding %q is not utf-8 or base64", encoding)
}

func readFile(ctx context.Context, sb *client.Sandbox, in readArgs) (map[string]any, error) {
	binary, err := isBase64(in.Encoding)
	if err != nil {
		return nil, err
	}
	file, err := sb.Files().FS(ctx, path.Dir(in.Path)).Open(path.Base(in.Path))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	readAt := func(offset, length int64) ([]byte, error) {
		if _, err := file.(io.Seeker).Seek(offset, io.SeekStart); err != nil {
			return nil, err
		}
		return io.ReadAll(io.LimitReader(file, length))
	}

	fields := map[string]any{"size": info.Size()}
	var (
		content []byte
		omitted int64
	)
	if in.Offset != nil || binary || info.Size() <= maxText {
		offset := *cmp.Or(in.Offset, new(int64))
		if content, err = readAt(offset, maxText); offset+int64(len(content)) < info.Size() {
			if !binary {
				content = wholeCharacters(content)
			}
			fields["next_offset"] = offset + int64(len(content))
		}
	} else {
		var tail []byte
		if content, err = readAt(0, maxText/2); err == nil {
			tail, err = readAt(info.Size()-maxText/2, maxText/2)
		}
		content = append(content, tail...)
		omitted = info.Size() - maxText
	}
	switch {
	case binary:
		fields["content"] = content
	case bytes.IndexByte(content, 0) >= 0:
		return nil, contract.ErrInvalidArgument.Errorf("%s is not text", in.Path).Suggest("Read it with the encoding base64.")
	default:
		fields["content"] = clip(content, omitted)
	}
	return fields, err
}

func writeFile(ctx context.Context, sb *client.Sandbox, in writeArgs) (map[string]any, error) {
	content := []byte(in.Content)
	binary, err := isBase64(in.Encoding)
	if binary {
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			err = contract.ErrInvalidArgument.Errorf("the content: %w", err)
		}
	}
	if err != nil {
		return nil, err
	}
	return map[string]any{"success": true, "bytes_written": len(content)}, sb.Files().Write(ctx, in.Path, bytes.NewReader(content))
}

// editing keeps two edits that a model sends at once from undoing each other.
var editing sync.Mutex

func editFile(ctx context.Context, sb *client.Sandbox, in editArgs) (map[string]any, error) {
	editing.Lock()
	defer editing.Unlock()
	content, err := sb.Files().Read(ctx, in.Path)
	if err != nil {
		return nil, err
	}
	text := string(content)
	// Models write LF whatever the file has.
	if strings.Count(text, "\n") == strings.Count(text, "\r\n") && strings.Contains(text, "\r\n") {
		crlf := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		in.OldText, in.NewText = crlf.Replace(in.OldText), crlf.Replace(in.NewText)
	}
	count := strings.Count(text, in.OldText)
	switch {
	case in.OldText == "" || count == 0:
		return nil, contract.ErrInvalidArgument.Errorf("old_text is not in %s", in.Path).Suggest("Read the file, and copy the text with its exact spaces.")
	case count > 1 && !in.ReplaceAll:
		return nil, contract.ErrInvalidArgument.Errorf("old_text is in %s %d times", in.Path, count).Suggest("Add the lines around it, or set replace_all.")
	}
	return map[string]any{"success": true, "replacements": count}, sb.Files().Write(ctx, in.Path, strings.NewReader(strings.ReplaceAll(text, in.OldText, in.NewText)))
}

type listedFile struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
	Size int64  `json:"size"`
}

func listFiles(ctx context.Context, sb *client.Sandbox, in listArgs) (map[string]any, error) {
	dir := cmp.Or(in.Path, ".")
	infos, err := sb.Files().List(ctx, dir)
	files := []listedFile{}
	for _, info := range infos[:min(len(infos), maxListed)] {
		kind := cmp.Or(map[fs.FileMode]string{fs.ModeDir: "directory", fs.ModeSymlink: "symlink"}[info.Mode().Type()], "file")
		files = append(files, listedFile{info.Name(), path.Join(dir, info.Name()), kind, info.Size()})
	}
	fields := map[string]any{"files": files}
	if len(infos) > maxListed {
		fields["entries_cut"] = len(infos) - maxListed
	}
	return fields, err
}

func searchFiles(ctx context.Context, sb *client.Sandbox, in searchArgs) (map[string]any, error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	action := "-print"
	if in.Pattern != "" {
		action = `-exec grep -nHIE -e "$pattern" {} +`
	}
	dir := cmp.Or(in.Path, ".")
	if !path.IsAbs(dir) && !strings.HasPrefix(dir, ".") {
		dir = "./" + dir // or find might take it for an option
	}
	// The arguments travel as variables, so the shell never reads them.
	result, err := sb.Shell(ctx, `find -H "$dir" -name .git -prune -o -type f -name "$glob" `+action,
		client.WithEnv("dir="+dir, "glob="+cmp.Or(in.Glob, "*"), "pattern="+in.Pattern), client.WithOutputLimit(maxText))
	fields := map[string]any{"matches": clip(result.Stdout, result.StdoutOmitted)}
	if problems := clip(result.Stderr, result.StderrOmitted); err == nil && problems != "" && len(result.Stdout) == 0 {
		err = contract.ErrFileOperation.Errorf("%s", problems).Suggest("Check the path and the pattern.")
	} else if problems != "" {
		fields["problems"] = problems
	}
	return fields, err
}
