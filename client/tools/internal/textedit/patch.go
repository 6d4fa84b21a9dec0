package textedit

import (
	"cmp"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// These bound the work of applying a patch.
const (
	maxFiles = 200
	maxHunks = 1000
)

// FilePatch is what a patch does to one file.
type FilePatch struct {
	// From is "" for a file that is added, and To for one that is deleted.
	From, To string
	// Mode is 0 unless the patch sets the permissions.
	Mode  fs.FileMode
	hunks []*hunk
}

type hunk struct {
	// lines begin with a space, a minus or a plus.
	lines []string
	// line is where the header says that the old lines start, if numbered is set.
	line     int
	numbered bool
	// anchors are lines that come before the hunk, in order.
	anchors []string
	atEnd   bool
	// oldBare and newBare say that the file has no last newline, before and after.
	oldBare, newBare bool
}

// ParsePatch reads a unified diff, or a patch between "*** Begin Patch" and "*** End Patch".
// Models miscount the lines of a hunk, so unlike other readers of diffs it does not rely on the counts.
func ParsePatch(text string) ([]*FilePatch, error) {
	p := &parser{lines: splitLines(text)}
	read := p.readUnified
	if slices.ContainsFunc(p.lines, func(line string) bool { return strings.TrimRight(line, " ") == "*** Begin Patch" }) {
		read = p.readEnvelope
	}
	if err := read(); err != nil {
		return nil, err
	}
	hunks := 0
	for _, file := range p.files {
		hunks += len(file.hunks)
		switch {
		case file.From == "" && file.To == "":
			return nil, malformed("a part of the patch names no file")
		case file.From == file.To && file.Mode == 0 && len(file.hunks) == 0:
			return nil, malformed("the patch has no hunk for %s", file.To)
		}
	}
	switch {
	case len(p.files) == 0:
		return nil, malformed("the patch names no file")
	case len(p.files) > maxFiles || hunks > maxHunks:
		return nil, contract.ErrInvalidArgument.Errorf("a patch may have %d files and %d hunks", maxFiles, maxHunks).Suggest("Send it in parts.")
	}
	return p.files, nil
}

func malformed(format string, args ...any) error {
	return contract.ErrInvalidArgument.Errorf(format, args...).Suggest("Write a unified diff: the lines `--- a/PATH` and `+++ b/PATH`, " +
		"and then hunks. Each starts with a line `@@`, and its other lines with a space, - or +.")
}

type parser struct {
	lines []string
	next  int
	files []*FilePatch
}

func (p *parser) peek(ahead int) string {
	if p.next+ahead >= len(p.lines) {
		return ""
	}
	return p.lines[p.next+ahead]
}

func (p *parser) add(file FilePatch) *FilePatch {
	p.files = append(p.files, &file)
	return &file
}

func (p *parser) unexpected() error {
	return malformed("line %d of the patch, %q, does not belong there", p.next+1, shorten(p.peek(0)))
}

func (p *parser) atFileHeader() bool {
	return strings.HasPrefix(p.peek(0), "--- ") && strings.HasPrefix(p.peek(1), "+++ ") && strings.HasPrefix(p.peek(2), "@@")
}

var (
	hunkHeader = regexp.MustCompile(`^@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,\d+)? @@`)
	gitMode    = regexp.MustCompile(`^new (?:file )?mode (\d{3})([0-7]{3})$`)
)

func (p *parser) readUnified() error {
	// git is the file of a "diff --git" line, until its hunks begin.
	var git, file *FilePatch
	for p.next < len(p.lines) {
		switch line := p.peek(0); {
		case p.atFileHeader():
			if file = git; file == nil {
				file = p.add(FilePatch{})
			}
			from, to := headerPaths(line[len("--- "):], p.peek(1)[len("+++ "):])
			if git == nil && from != "" && to != "" {
				from = to // as in a diff of x.orig and x
			}
			file.From, file.To, git = from, to, nil
			p.next += 2
			continue
		case strings.HasPrefix(line, "@@") && file != nil:
			file.hunks = append(file.hunks, p.readUnifiedHunk())
			continue
		case strings.HasPrefix(line, "diff --git "):
			// The two names are equally long, unless later lines give them.
			names := line[len("diff --git "):]
			from, to := headerPaths(names[:len(names)/2], names[len(names)/2:])
			git, file = p.add(FilePatch{From: from, To: to}), nil
		case strings.HasPrefix(line, "Binary files ") || line == "GIT binary patch" || strings.HasPrefix(line, "copy from "):
			return malformed("line %d of the patch: binary files and copies are not supported", p.next+1)
		case strings.HasPrefix(line, "@@"), len(p.files) > 0 && (strings.HasPrefix(line, "+") || strings.HasPrefix(line, "-")):
			// To pass over it would drop a change in silence.
			return p.unexpected()
		case git != nil:
			if err := git.readGitHeader(line); err != nil {
				return err
			}
		}
		p.next++
	}
	return nil
}

func (f *FilePatch) readGitHeader(line string) error {
	if mode := gitMode.FindStringSubmatch(line); mode != nil && mode[1] != "100" {
		return malformed("%s is a link or a submodule, which a patch cannot make", f.To)
	} else if mode != nil {
		bits, _ := strconv.ParseUint(mode[2], 8, 32)
		f.Mode = fs.FileMode(bits)
	}
	if name, ok := strings.CutPrefix(line, "rename from "); ok {
		f.From = headerPath(name)
	} else if name, ok := strings.CutPrefix(line, "rename to "); ok {
		f.To = headerPath(name)
	} else if strings.HasPrefix(line, "new file mode ") {
		f.From = ""
	} else if strings.HasPrefix(line, "deleted file mode ") {
		f.To = ""
	}
	return nil
}

func headerPath(text string) string {
	name, _, _ := strings.Cut(text, "\t")
	name = strings.TrimSpace(name)
	if unquoted, err := strconv.Unquote(name); err == nil && name[0] == '"' {
		return unquoted
	} else if name == "/dev/null" {
		return ""
	}
	return name
}

func headerPaths(old, updated string) (from, to string) {
	from, to = headerPath(old), headerPath(updated)
	if (from == "" || strings.HasPrefix(from, "a/")) && (to == "" || strings.HasPrefix(to, "b/")) {
		return strings.TrimPrefix(from, "a/"), strings.TrimPrefix(to, "b/")
	}
	return from, to
}

func (p *parser) readUnifiedHunk() *hunk {
	h, oldCount := &hunk{}, 0
	if header := hunkHeader.FindStringSubmatch(p.peek(0)); header != nil {
		h.line, _ = strconv.Atoi(header[1])
		oldCount, _ = strconv.Atoi(cmp.Or(header[2], "1"))
		h.numbered = true
	}
	p.next++
	// Removing "-- a" and adding "++ b" looks like a header, and only the count tells them apart.
	p.readBody(h, func(oldLines int) bool { return p.atFileHeader() && oldLines != oldCount-1 })
	return h
}

// readBody reads a hunk's lines. An empty one is context whose space was lost, unless it ends the hunk.
func (p *parser) readBody(h *hunk, ends func(oldLines int) bool) {
	oldLines, kept := 0, 0
	for ; p.next < len(p.lines) && !ends(oldLines); p.next++ {
		line := cmp.Or(p.peek(0), " ")
		if line[0] == '\\' && len(h.lines) > 0 {
			last := h.lines[len(h.lines)-1][0]
			h.oldBare, h.newBare = h.oldBare || last != '+', h.newBare || last != '-'
			continue
		} else if !strings.Contains(" -+", line[:1]) {
			break
		}
		if h.lines = append(h.lines, line); p.peek(0) != "" {
			kept = len(h.lines)
		}
		if line[0] != '+' {
			oldLines++
		}
	}
	h.lines = h.lines[:kept]
}

func (p *parser) readEnvelope() error {
	var file *FilePatch
	for inside := false; p.next < len(p.lines); {
		line := strings.TrimRight(p.peek(0), " ")
		directive, name, _ := strings.Cut(line, ":")
		switch name = strings.TrimSpace(name); {
		case line == "*** Begin Patch" || line == "*** End Patch":
			inside, file = line == "*** Begin Patch", nil
		case !strings.HasPrefix(line, "*** ") && !inside, line == "" && file == nil:
		case directive == "*** Add File" && name != "":
			file = p.add(FilePatch{To: name})
		case directive == "*** Update File" && name != "":
			file = p.add(FilePatch{From: name, To: name})
		case directive == "*** Delete File" && name != "":
			p.add(FilePatch{From: name})
			file = nil
		case file == nil:
			return p.unexpected()
		case directive == "*** Move to" && name != "":
			file.To = name
		case line == "*** End of File" && len(file.hunks) > 0:
			file.hunks[len(file.hunks)-1].atEnd = true
		default:
			h, start := &hunk{}, p.next
			for ; strings.HasPrefix(p.peek(0), "@@"); p.next++ {
				if anchor := strings.Trim(p.peek(0), "@ \t"); anchor != "" && !hunkHeader.MatchString(p.peek(0)) {
					h.anchors = append(h.anchors, strings.TrimSpace(p.peek(0)[2:]))
				}
			}
			if p.readBody(h, func(int) bool { return false }); p.next == start {
				return p.unexpected()
			} else if len(h.lines) > 0 {
				file.hunks = append(file.hunks, h)
			}
			continue
		}
		p.next++
	}
	// A model's reply may have been cut off.
	if !slices.ContainsFunc(p.lines, func(line string) bool { return strings.TrimRight(line, " ") == "*** End Patch" }) {
		return contract.ErrInvalidArgument.Errorf("the patch has no line `*** End Patch`").Suggest("Send the whole patch, or send it in smaller parts.")
	}
	return nil
}
