package envd

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/files"
	"github.com/agent-sandbox-go/abx/server/internal/formname"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
)

const (
	metadataHeader   = "X-Metadata-"
	maxMetadataKey   = 246
	maxMetadataBytes = 4096
	maxFormFiles     = 100_000
)

type uploadedFile struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// uploader receives the files of one request.
type uploader struct {
	*caller
	call    *admission.Call
	options files.WriteOptions
	written []uploadedFile
	seen    map[string]bool
}

func (f *Face) upload(w http.ResponseWriter, r *http.Request) (err error) {
	query := r.URL.Query()
	c, call, err := f.enterFiles(r, query, contract.EndpointFilesUploadStream)
	if err != nil {
		return err
	}
	defer func() { call.Finish(err) }()
	u := &uploader{caller: c, call: call, written: []uploadedFile{}, seen: map[string]bool{}}
	if u.options, err = writeOptions(r.Header, query); err != nil {
		return err
	}
	if u.options.Attempt, err = c.attempt(); err != nil {
		return err
	}
	u.options.Owner, u.options.MaxBytes = c.who, call.PolicyLimit(limits.MaxBytes)
	body, err := decodedBody(w, r, call.PolicyLimit(limits.MaxRequestBytes))
	if err == nil {
		err = u.receive(body, query)
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return admission.RequestTooLarge(tooLarge.Limit)
	}
	if err == nil {
		writeJSON(w, u.written)
	}
	return err
}

func writeOptions(header http.Header, query url.Values) (options files.WriteOptions, err error) {
	if octal := query.Get(modeParameter); octal != "" {
		mode, err := strconv.ParseUint(octal, 8, 12)
		if err != nil {
			return options, contract.ErrInvalidArgument.Errorf("mode is %q, and must be octal permissions such as 755", octal)
		}
		options.Mode = new(uint32(mode))
	}
	total := 0
	for name, values := range header {
		key, ok := strings.CutPrefix(name, metadataHeader)
		if !ok {
			continue
		}
		total += len(key) + len(values[0])
		if key == "" || len(key) > maxMetadataKey || total > maxMetadataBytes ||
			strings.ContainsFunc(key+values[0], func(r rune) bool { return r < ' ' || r > '~' }) {
			return options, contract.ErrInvalidArgument.Errorf(
				"invalid metadata: it must be printable ASCII, with keys of 1 to %d bytes and %d bytes in all", maxMetadataKey, maxMetadataBytes)
		}
		if options.Metadata == nil {
			options.Metadata = map[string]string{}
		}
		options.Metadata[strings.ToLower(key)] = values[0]
	}
	return options, nil
}

func decodedBody(w http.ResponseWriter, r *http.Request, most int64) (io.Reader, error) {
	body := r.Body
	if most > 0 {
		if r.ContentLength > most {
			return nil, admission.RequestTooLarge(most)
		}
		body = http.MaxBytesReader(w, body, most)
	}
	switch encoding := strings.ToLower(strings.TrimSpace(r.Header.Get("Content-Encoding"))); encoding {
	case "", "identity":
		return checkedBody{body}, nil
	case "gzip":
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return nil, badBody(err)
		}
		return checkedBody{unzipped}, nil
	default:
		return nil, contract.ErrUnsupportedEncoding.Errorf("unsupported Content-Encoding %q", encoding).Suggest("Send it unencoded, or with gzip.")
	}
}

// checkedBody blames the caller for a body that cannot be read to its end.
type checkedBody struct{ io.Reader }

func (b checkedBody) Read(to []byte) (int, error) {
	n, err := b.Reader.Read(to)
	if err != nil && err != io.EOF { //nolint:errorlint // A wrapped EOF is a body cut short.
		err = badBody(err)
	}
	return n, err
}

func badBody(err error) error {
	if _, coded := errors.AsType[*contract.Error](err); coded {
		return err
	}
	return contract.ErrInvalidArgument.Errorf("the request's body is cut short or malformed: %w", err).Suggest("Send it again.")
}

func (u *uploader) receive(body io.Reader, query url.Values) error {
	destination := query.Get("path")
	tree, err := wantsTree(query)
	if err != nil {
		return err
	}
	if tree {
		return u.tree(body, destination)
	}
	switch mediaType, parameters, _ := mime.ParseMediaType(u.request.Header.Get("Content-Type")); mediaType {
	case "application/octet-stream":
		if destination == "" {
			return contract.ErrInvalidPath.Errorf("the path parameter is required for a raw upload")
		}
		return u.file(body, destination)
	case "multipart/form-data":
		return u.form(multipart.NewReader(body, parameters["boundary"]), destination)
	default:
		return contract.ErrInvalidArgument.Errorf("unsupported content type %q", mediaType).
			Suggest("Send application/octet-stream or multipart/form-data.")
	}
}

func (u *uploader) form(form *multipart.Reader, destination string) error {
	for range maxFormFiles + 1 {
		part, err := form.NextRawPart()
		if err == io.EOF { // A wrapped EOF is a form cut short.
			return nil
		}
		if err != nil {
			return badBody(err)
		}
		// The part's own FileName would leave out the directories.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if disposition["name"] != "file" {
			continue
		}
		if err := u.file(checkedBody{part}, cmp.Or(destination, formname.Decode(disposition["filename"]))); err != nil {
			return err
		}
	}
	return contract.ErrPayloadTooLarge.Errorf("the form has more than %d parts", maxFormFiles).Suggest("Send the files in several requests.")
}

func (u *uploader) file(content io.Reader, raw string) error {
	target, err := u.path(u.call, admission.Write, raw)
	if err != nil {
		return err
	}
	if u.seen[target.resolved] {
		return contract.ErrInvalidArgument.Errorf("the request has two files for %s, of which the first was written", target.named).
			Suggest("Leave out the path parameter, and give each part its own filename.")
	}
	u.seen[target.resolved] = true
	overwrite, err := u.call.Upload(target.resolved)
	if err != nil {
		return err
	}
	options := u.options
	options.CreateOnly = !overwrite
	size, err := files.Write(u.request.Context(), target.resolved, content, options)
	if err != nil {
		return err
	}
	u.call.Journal().Wrote(target.resolved, size)
	u.written = append(u.written, uploadedFile{Name: filepath.Base(target.named), Path: target.named, Type: "file", Metadata: options.Metadata})
	return nil
}

func (u *uploader) tree(archive io.Reader, raw string) error {
	root, err := u.path(u.call, admission.Write, raw)
	if err != nil {
		return err
	}
	allowed := root.allows(u.call)
	err = files.Unpack(u.request.Context(), archive, root.resolved, files.UnpackOptions{
		Owner: u.who, Attempt: u.options.Attempt, MaxBytes: u.options.MaxBytes, CreateOnly: !u.call.MayOverwrite(),
		Check: func(entry files.Entry) (err error) {
			if !allowed(entry.Path) {
				return contract.ErrPathDenied.Errorf("%s is denied", root.below(entry.Path).named)
			}
			if !entry.Mode.IsDir() {
				_, err = u.call.Upload(entry.Path)
			}
			return err
		},
	})
	if err == nil {
		u.call.Journal().File("unpacked an archive into", root.resolved)
	}
	return err
}
