package tools

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/tools/internal/textedit"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	viewTimeout  = time.Minute
	maxLineBytes = 2000
	// maxCounted is the size up to which a file is read to its end, to say how many lines it has.
	maxCounted = 8 << 20
	// maxOpened bounds the subdirectories whose entries a listing shows, and maxNested the entries of each.
	maxOpened = 50
	maxNested = 20
)

type viewArgs struct {
	Path      string `json:"path" jsonschema:"A file or a directory. A relative path starts at the work directory, wherever the shell is."`
	StartLine int    `json:"start_line,omitempty" jsonschema:"The first line to show. Lines count from 1."`
	EndLine   int    `json:"end_line,omitempty" jsonschema:"The last line to show. By default as many as fit."`
}

func viewTools() []definition {
	return []definition{define("view", "Show a text file with line numbers, a directory two levels deep, or a PNG, JPEG, GIF or WebP image.", (*Set).view)}
}

func (s *Set) view(ctx context.Context, in viewArgs) (reply, error) {
	p := &page{first: max(in.StartLine, 1), last: in.EndLine, room: s.maxText}
	if p.last == 0 || p.last == -1 {
		p.last = math.MaxInt
	}
	if in.StartLine < 0 || p.last < p.first {
		return reply{}, contract.ErrInvalidArgument.Errorf("%d to %d is no range of lines", in.StartLine, in.EndLine).
			Suggest("Lines count from 1, and end_line may not be before start_line.")
	}
	ctx, cancel := context.WithTimeout(ctx, viewTimeout)
	defer cancel()
	info, err := s.sandbox.Files().Stat(ctx, in.Path)
	switch {
	case err != nil:
		return reply{}, s.explainMissing(ctx, in.Path, err)
	case info.IsDir():
		return s.viewDirectory(ctx, in.Path, p)
	case !info.Mode().IsRegular():
		return reply{}, contract.ErrInvalidArgument.Errorf("%s is a device, a pipe or a socket", in.Path).Suggest("Read it in the shell.")
	}
	file, err := s.sandbox.Files().Open(ctx, in.Path)
	if err != nil {
		return reply{}, err
	}
	defer file.Close()
	content := bufio.NewReaderSize(file, 64<<10)
	start, err := content.Peek(8 << 10)
	if err != nil && !errors.Is(err, io.EOF) {
		return reply{}, err
	}
	switch kind := http.DetectContentType(start); {
	case isImage(kind):
		data, err := io.ReadAll(io.LimitReader(content, maxImageBytes+1))
		if err != nil {
			return reply{}, err
		}
		return imageReply(in.Path, data)
	case bytes.IndexByte(start, 0) >= 0:
		return reply{}, contract.ErrInvalidArgument.Errorf("%s is not UTF-8 text, but %d bytes of %s", in.Path, info.Size(), kind).
			Suggest("Convert it in the shell, or look at it there with od.")
	}
	return viewText(content, info.Size(), p)
}

// explainMissing helps a model that expects a relative path to start where the shell is.
func (s *Set) explainMissing(ctx context.Context, name string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) || path.IsAbs(name) || s.shell.Dir() == "" {
		return err
	}
	there := path.Join(s.shell.Dir(), name)
	if _, missing := s.sandbox.Files().Stat(ctx, there); missing != nil {
		return err
	}
	return client.ErrFileNotFound.Errorf("%w", err).Suggest("A relative path starts at the work directory, not where the shell is. Use " + there + ".")
}

// page gathers the lines of a range for as long as they fit.
type page struct {
	first, last, room int
	text              strings.Builder
	// seen counts the lines offered, and shown is the number of the last one taken.
	seen, shown int
	full        bool
}

// wants counts a line, and reports whether it is in the range.
func (p *page) wants() bool {
	p.seen++
	return !p.full && p.first <= p.seen && p.seen <= p.last
}

func (p *page) add(line string) {
	if p.full = p.shown > 0 && p.text.Len()+len(line) > p.room; !p.full {
		p.text.WriteString(line)
		p.shown = p.seen
	}
}

// reply ends the page. counted says that every line was offered.
func (p *page) reply(counted bool) (reply, error) {
	total := ""
	if counted {
		total = fmt.Sprint(" of ", p.seen)
	}
	switch {
	case p.seen == 0:
		return reply{text: "[It is empty]"}, nil
	case p.shown == 0:
		return reply{}, contract.ErrInvalidArgument.Errorf("start_line is %d, and there are %d lines", p.first, p.seen).Suggest("Give a smaller start_line.")
	case p.shown < p.seen:
		fmt.Fprintf(&p.text, "[Lines %d to %d%s. For more, view with start_line %d.]", p.first, p.shown, total, p.shown+1)
	}
	return reply{text: p.text.String()}, nil
}

func viewText(content *bufio.Reader, size int64, p *page) (reply, error) {
	if mark, _ := content.Peek(3); string(mark) == "\ufeff" {
		_, _ = content.Discard(len(mark))
	}
	for size <= maxCounted || !p.full && p.seen <= p.last {
		line, cut, err := readLine(content, min(maxLineBytes, p.room/2))
		if errors.Is(err, io.EOF) {
			return p.reply(true)
		} else if err != nil {
			return reply{}, err
		}
		if p.wants() {
			if cut > 0 {
				line += fmt.Sprintf(" [... %d bytes cut. For the whole line use the shell: sed -n %dp]", cut, p.seen)
			}
			p.add(textedit.Numbered(p.seen, line))
		}
	}
	return p.reply(false)
}

// readLine returns the start of a line of any length, and the number of bytes that follow it.
func readLine(content *bufio.Reader, limit int) (line string, cut int, err error) {
	piece, more, err := content.ReadLine()
	if line = string(piece); len(piece) > limit {
		line = string(wholeCharacters(piece[:limit]))
	}
	for cut = len(piece) - len(line); more && err == nil; cut += len(piece) {
		if piece, more, err = content.ReadLine(); errors.Is(err, io.EOF) {
			return line, cut, nil
		}
	}
	return line, cut, err
}

func (s *Set) viewDirectory(ctx context.Context, dir string, p *page) (reply, error) {
	entries, err := s.sandbox.Files().List(ctx, dir)
	if err != nil {
		return reply{}, err
	}
	offer := func(line string) {
		if p.wants() {
			p.add(line + "\n")
		}
	}
	opened := 0
	for _, entry := range entries {
		offer(entryLine("", entry))
		// Hidden directories and installed packages are large, and seldom what is looked for.
		if name := entry.Name(); !entry.IsDir() || name[0] == '.' || name == "node_modules" || name == "__pycache__" {
			continue
		}
		if opened++; opened > maxOpened {
			continue
		}
		nested, err := s.sandbox.Files().List(ctx, path.Join(dir, entry.Name()))
		for _, inner := range nested[:min(len(nested), maxNested)] {
			offer(entryLine(entry.Name()+"/", inner))
		}
		if err != nil {
			offer(entry.Name() + "/ " + remark(contract.AsError(err).Message))
		} else if len(nested) > maxNested {
			offer(fmt.Sprintf("%s/ [and %d more: view that directory]", entry.Name(), len(nested)-maxNested))
		}
	}
	if opened > maxOpened {
		offer(fmt.Sprintf("[Only the first %d directories were opened.]", maxOpened))
	}
	return p.reply(true)
}

func entryLine(prefix string, entry fs.FileInfo) string {
	name := prefix + entry.Name()
	if strings.ContainsAny(name, "\n\r") {
		name = fmt.Sprintf("%q", name)
	}
	switch {
	case entry.IsDir():
		return name + "/"
	case entry.Mode()&fs.ModeSymlink != 0:
		return name + " (link)"
	}
	return fmt.Sprintf("%s (%d bytes)", name, entry.Size())
}
