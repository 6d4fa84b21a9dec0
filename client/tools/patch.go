package tools

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/tools/internal/textedit"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	patchTimeout = time.Minute
	// maxPatchedBytes bounds the files of one patch together, since all are held until each hunk has matched.
	maxPatchedBytes = 32 << 20
)

type patchArgs struct {
	Patch string `json:"patch" jsonschema:"A unified diff, as git diff writes it, or a patch between the lines *** Begin Patch and *** End Patch. Hunks are found by their text, so line numbers need not be exact."`
	Cwd   string `json:"cwd,omitempty" jsonschema:"Where the patch's relative paths start. The work directory by default, wherever the shell is."`
}

// draft is a file as the patch so far would leave it.
type draft struct {
	path            string
	existed, exists bool
	text            string
	// mode is 0 if the file keeps its own. oldMode is what it had.
	mode, oldMode fs.FileMode
}

// drafts are the files of one patch, in the order in which it names them.
type drafts struct {
	set   *Set
	dir   string
	files []*draft
	bytes int64
}

func (s *Set) applyPatch(ctx context.Context, in patchArgs) (reply, error) {
	patches, err := textedit.ParsePatch(in.Patch)
	if err != nil {
		return reply{}, err
	}
	s.editing.Lock()
	defer s.editing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	d := &drafts{set: s, dir: in.Cwd}
	for _, patch := range patches {
		if err := d.apply(ctx, patch); err != nil {
			return reply{text: "No file was changed."}, err
		}
	}
	done, err := d.save(ctx)
	if err != nil {
		done = append(done, "The rest of the patch was not applied.")
	}
	return reply{text: joinLines(done...)}, err
}

// open returns the draft of a file, which must exist or must not.
func (d *drafts) open(ctx context.Context, name string, mustExist bool) (*draft, error) {
	if !path.IsAbs(name) {
		name = path.Join(d.dir, name)
	}
	at := slices.IndexFunc(d.files, func(file *draft) bool { return file.path == name })
	if at < 0 {
		file, err := d.read(ctx, name)
		if err != nil {
			return nil, err
		}
		at, d.files = len(d.files), append(d.files, file)
	}
	switch file := d.files[at]; {
	case mustExist && !file.exists:
		return nil, d.set.explainMissing(ctx, name, contract.ErrFileNotFound.Errorf("%s does not exist", name).Suggest("Check the path. To add a file, patch from /dev/null."))
	case !mustExist && file.exists:
		return nil, contract.ErrAlreadyExists.Errorf("%s exists already", name).Suggest("Patch it as it is, or replace it with write_file.")
	default:
		return file, nil
	}
}

func (d *drafts) read(ctx context.Context, name string) (*draft, error) {
	files := d.set.sandbox.Files()
	info, err := files.Stat(ctx, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &draft{path: name}, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, contract.ErrInvalidArgument.Errorf("%s is not a regular file", name).Suggest("Name each file in the patch.")
	}
	if d.bytes += info.Size(); d.bytes > maxPatchedBytes {
		return nil, contract.ErrFileSizeLimit.Errorf("the files of a patch may be %d MiB together", maxPatchedBytes>>20).Suggest("Change large files in the shell.")
	}
	content, err := files.Read(ctx, name)
	return &draft{path: name, existed: true, exists: true, text: string(content), oldMode: info.Mode().Perm()}, err
}

func (d *drafts) apply(ctx context.Context, patch *textedit.FilePatch) (err error) {
	from := &draft{}
	if patch.From != "" {
		if from, err = d.open(ctx, patch.From, true); err != nil {
			return err
		}
	}
	text, err := patch.Apply(ctx, from.text)
	if from.exists = false; err != nil || patch.To == "" {
		return err
	}
	to, err := d.open(ctx, patch.To, false)
	if err != nil {
		return err
	}
	mode := cmp.Or(patch.Mode, from.mode)
	if to != from {
		mode = cmp.Or(mode, from.oldMode)
	}
	to.exists, to.text, to.mode = true, text, mode
	return nil
}

// save writes before it removes, so that a failure never loses a renamed file.
func (d *drafts) save(ctx context.Context) (done []string, err error) {
	files := d.set.sandbox.Files()
	for _, file := range d.files {
		if !file.exists {
			continue
		}
		var options []client.WriteOption
		if file.mode != 0 {
			options = append(options, client.WithMode(file.mode))
		}
		if err := files.Write(ctx, file.path, strings.NewReader(file.text), options...); err != nil {
			return done, err
		}
		done = append(done, map[bool]string{true: "changed ", false: "added "}[file.existed]+file.path)
	}
	for _, file := range d.files {
		if file.existed && !file.exists {
			if err := files.Remove(ctx, file.path); err != nil {
				return done, err
			}
			done = append(done, "removed "+file.path)
		}
	}
	return done, nil
}
