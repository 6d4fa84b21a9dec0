package tools

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxListed     = 1000
	searchTimeout = time.Minute
)

type readArgs struct {
	Path     string `json:"path"`
	Encoding string `json:"encoding,omitempty" jsonschema:"utf-8 (the default) or base64."`
	Offset   *int64 `json:"offset,omitempty" jsonschema:"Read a page that starts at this byte. Without it, a long file gives its start and end."`
}

type listArgs struct {
	Path string `json:"path,omitempty" jsonschema:"A directory. The work directory by default."`
}

type searchArgs struct {
	listArgs
	Pattern string `json:"pattern,omitempty" jsonschema:"An extended regular expression to find in the files. Without it, the files are listed."`
	Glob    string `json:"glob,omitempty" jsonschema:"Only files with such names or paths, such as *.go or src/**/*.{js,ts}."`
}

func fileTools() []definition {
	return []definition{
		define("search_files", "Find files by name, or lines in them, below a directory.", (*Set).searchFiles).inJSON(),
		define("read_file", "Read a file. Relative paths start at the work directory.", (*Set).readFile).inJSON().onlyOnRequest(),
		define("list_files", "List a directory.", (*Set).listFiles).inJSON().onlyOnRequest(),
	}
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

func (s *Set) readFile(ctx context.Context, in readArgs) (reply, error) {
	binary, err := isBase64(in.Encoding)
	if err != nil {
		return reply{}, err
	}
	file, err := s.sandbox.Files().FS(ctx, path.Dir(in.Path)).Open(path.Base(in.Path))
	if err != nil {
		return reply{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return reply{}, err
	}
	readAt := func(offset, length int64) ([]byte, error) {
		if _, err := file.(io.Seeker).Seek(offset, io.SeekStart); err != nil {
			return nil, err
		}
		return io.ReadAll(io.LimitReader(file, length))
	}

	answer, maxText := fields{"size": info.Size()}, int64(s.maxText)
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
			answer["next_offset"] = offset + int64(len(content))
		}
	} else {
		var tail []byte
		if content, err = readAt(0, maxText/2); err == nil {
			tail, err = readAt(info.Size()-maxText/2, maxText/2)
		}
		content = append(content, tail...)
		omitted = info.Size() - int64(len(content))
		answer["note"] = "The middle was cut. Give an offset to read the file page by page."
	}
	switch {
	case binary:
		answer["content"] = content
	case bytes.IndexByte(content, 0) >= 0:
		return reply{}, contract.ErrInvalidArgument.Errorf("%s is not text", in.Path).Suggest("Read it with the encoding base64.")
	default:
		answer["content"] = clip(content, omitted, s.maxText)
	}
	return succeeded(answer, err)
}

type listedFile struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
	Size int64  `json:"size"`
}

func (s *Set) listFiles(ctx context.Context, in listArgs) (reply, error) {
	dir := cmp.Or(in.Path, ".")
	infos, err := s.sandbox.Files().List(ctx, dir)
	files := []listedFile{}
	for _, info := range infos[:min(len(infos), maxListed)] {
		kind := cmp.Or(map[fs.FileMode]string{fs.ModeDir: "directory", fs.ModeSymlink: "symlink"}[info.Mode().Type()], "file")
		files = append(files, listedFile{info.Name(), path.Join(dir, info.Name()), kind, info.Size()})
	}
	answer := fields{"files": files}
	if len(infos) > maxListed {
		answer["entries_cut"] = len(infos) - maxListed
	}
	return succeeded(answer, err)
}

func (s *Set) searchFiles(ctx context.Context, in searchArgs) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	action := "-print"
	if in.Pattern != "" {
		action = `-exec grep -nHIE -e "$pattern" {} +`
	}
	dir := cmp.Or(in.Path, ".")
	start := `"$dir"`
	if dir == "~" || strings.HasPrefix(dir, "~/") {
		start, dir = `~/"$dir"`, strings.TrimLeft(dir[1:], "/")
	} else if !path.IsAbs(dir) && !strings.HasPrefix(dir, ".") {
		dir = "./" + dir // or find might take it for an option
	}
	tests, globs, err := globTests(cmp.Or(in.Glob, "*"))
	if err != nil {
		return reply{}, err
	}
	// The arguments travel as variables, so the shell never reads them.
	result, err := s.sandbox.Shell(ctx, fmt.Sprintf(`find -H %s -name .git -prune -o -type f \( %s \) %s`, start, tests, action),
		client.WithEnv(append(globs, "dir="+dir, "pattern="+in.Pattern)...), client.WithOutputLimit(maxSaved))
	if err == nil && len(result.Stderr) > 0 && len(result.Stdout) == 0 {
		err = contract.ErrFileOperation.Errorf("%s", clip(result.Stderr, result.StderrOmitted, s.maxText)).Suggest("Check the path and the pattern.")
	}
	if err != nil {
		return reply{}, err
	}
	r := reply{fields: fields{}}
	if s.put(ctx, r, "matches", result.Stdout, result.StdoutOmitted); len(result.Stderr) > 0 {
		r.fields["problems"] = clip(result.Stderr, result.StderrOmitted, s.maxText)
	}
	return r, nil
}
