package envd

import (
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"path/filepath"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const (
	archiveParameter = "archive"
	modeParameter    = "mode"
	// smallFile is the size up to which a copy is quicker than sendfile, which sends the headers apart.
	smallFile = 16 << 10
)

func wantsTree(query url.Values) (bool, error) {
	format := query.Get(archiveParameter)
	if format != "" && format != "tar" {
		return false, contract.ErrInvalidArgument.Errorf("archive is %q, and can only be tar", format)
	}
	return format != "", nil
}

func (f *Face) download(w http.ResponseWriter, r *http.Request) (err error) {
	query := r.URL.Query()
	id := contract.EndpointFilesDownloadStream
	tree, formatErr := wantsTree(query)
	if tree {
		id = contract.EndpointFilesArchive
	}
	c, call, err := f.enterFiles(r, query, id)
	if err != nil {
		return err
	}
	defer func() { call.Finish(err) }()
	if formatErr != nil {
		return formatErr
	}
	source, err := c.path(call, admission.Read, query.Get("path"))
	if err != nil {
		return err
	}
	if tree {
		return sendTree(w, r, call, source, query["exclude"])
	}

	file, entry, err := files.Open(source.resolved)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := files.CheckSize(source.named, entry.Size, call.PolicyLimit(limits.MaxBytes)); err != nil {
		return err
	}
	header := w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": filepath.Base(source.named)}))
	header.Set("Etag", fmt.Sprintf(`"%x-%x-%x"`, entry.Inode, entry.Size, entry.Changed.UnixNano()))
	if entry.Size <= smallFile {
		w = struct{ http.ResponseWriter }{w}
	}
	http.ServeContent(w, r, "", entry.Modified, file)
	return nil
}

func sendTree(w http.ResponseWriter, r *http.Request, call *admission.Call, root path, excludes wire.Excludes) error {
	if err := excludes.Validate(); err != nil {
		return err
	}
	allowed, body := root.allows(call), &notingWriter{w: w}
	w.Header().Set("Content-Type", "application/x-tar")
	err := files.Pack(r.Context(), body, root.resolved, files.PackOptions{
		Keep:     func(resolved string) bool { return allowed(resolved) && !excludes.Match(root.relative(resolved)) },
		MaxBytes: call.PolicyLimit(limits.MaxBytes), MaxFiles: int(call.PolicyLimit(limits.MaxFiles)),
	})
	if err != nil && body.begun {
		// Only a broken connection keeps part of a tree from passing for all of it.
		call.Finish(err)
		panic(http.ErrAbortHandler)
	}
	return err
}

type notingWriter struct {
	w     http.ResponseWriter
	begun bool
}

func (n *notingWriter) Write(data []byte) (int, error) {
	n.begun = true
	return n.w.Write(data)
}
