package envd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const maxErrorBytes = 64 << 10

// Upload sends content to /files. It starts again after a cut if content can seek.
func (c *Client) Upload(ctx context.Context, query url.Values, content io.Reader) error {
	ours, err := c.Ours(ctx)
	if err != nil {
		return err
	}
	return c.changeFiles(watchdog.AtMost(ctx, 1), func(ctx context.Context) error { return c.upload(ctx, query, content, ours) })
}

func (c *Client) upload(ctx context.Context, query url.Values, content io.Reader, ours bool) (err error) {
	seeker, start := rewindable(content)
	attempt := func() error {
		source := &lentReader{reader: content}
		header, body := http.Header{"Content-Type": {"application/octet-stream"}}, io.Reader(source)
		if !ours {
			body = multipartFile(header, source) // the form that every envd reads
		}
		response, err := c.transfer(ctx, http.MethodPost, query, header, body)
		if err == nil {
			_, _ = io.CopyN(io.Discard, response.Body, maxErrorBytes)
			response.Body.Close()
		}
		if readErr := source.reclaim(seeker != nil); readErr != nil {
			return callerError{readErr}
		}
		return err
	}
	if seeker == nil {
		err = c.Link.Explain(ctx, attempt())
	} else {
		err = c.Link.Retry(ctx, func() error {
			if _, err := seeker.Seek(start, io.SeekStart); err != nil {
				return err
			}
			return attempt()
		})
	}
	if failed, ok := errors.AsType[callerError](err); ok {
		return failed.error
	}
	return err
}

func rewindable(content io.Reader) (io.Seeker, int64) {
	if seeker, ok := content.(io.Seeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			return seeker, start
		}
	}
	return nil, 0
}

// lentReader lends the caller's reader to net/http, which may go on reading
// after a request has failed.
type lentReader struct {
	reader    io.Reader
	reading   sync.Mutex
	reclaimed atomic.Bool
	err       atomic.Pointer[error]
}

func (r *lentReader) Read(p []byte) (int, error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	if r.reclaimed.Load() {
		return 0, io.ErrClosedPipe
	}
	n, err := r.reader.Read(p)
	if err != nil && err != io.EOF {
		r.err.Store(&err)
	}
	return n, err
}

// reclaim ends the loan, and returns the reader's own error. A read in progress
// must end before a seek, but a reader that cannot seek may block for ever.
func (r *lentReader) reclaim(wait bool) error {
	r.reclaimed.Store(true)
	if wait {
		r.reading.Lock()
		defer r.reading.Unlock()
	}
	if err := r.err.Load(); err != nil {
		return *err
	}
	return nil
}

func multipartFile(header http.Header, content io.Reader) io.Reader {
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	header.Set("Content-Type", form.FormDataContentType())
	_, _ = form.CreateFormFile("file", "file") // a buffer takes every write
	head := frame.Len()
	_ = form.Close()
	return io.MultiReader(bytes.NewReader(frame.Bytes()[:head]), content, bytes.NewReader(frame.Bytes()[head:]))
}

// Download reads from /files, beginning at offset. A file resumes after a cut,
// unless it has changed meanwhile.
func (c *Client) Download(ctx context.Context, query url.Values, offset int64) (io.ReadCloser, error) {
	d := &download{ctx: ctx, client: c, query: query, offset: offset}
	if err := c.Link.Retry(ctx, d.open); err != nil {
		return nil, err
	}
	return d, nil
}

type download struct {
	ctx    context.Context
	client *Client
	query  url.Values
	offset int64
	etag   string
	outage transport.Outage
	body   io.ReadCloser
	err    error
}

func (d *download) open() error {
	header := http.Header{}
	if d.offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", d.offset))
	}
	ctx := watchdog.Prompt(d.ctx)
	if d.query.Has("archive") {
		ctx = watchdog.AtMost(d.ctx, slowSilences) // a tree may be long in coming
	}
	response, err := d.client.transfer(ctx, http.MethodGet, d.query, header, nil)
	if err != nil {
		return err
	}
	etag := response.Header.Get("ETag")
	if d.etag != "" && etag != d.etag || d.offset > 0 && response.StatusCode != http.StatusPartialContent {
		response.Body.Close()
		return contract.ErrFileOperation.Errorf("%s changed while it was being read", d.query.Get("path")).Suggest("Read it again.")
	}
	d.body, d.etag = response.Body, etag
	return nil
}

func (d *download) Read(p []byte) (int, error) {
	for d.err == nil {
		n, err := d.body.Read(p)
		d.offset += int64(n)
		if err == nil || err == io.EOF {
			d.outage.Over()
			return n, err
		}
		if n > 0 {
			return n, nil // the body fails again on the next read
		}
		d.body.Close()
		d.err = d.resume(transport.Lost(err))
	}
	return 0, d.err
}

func (d *download) resume(err error) error {
	if d.etag == "" {
		return d.client.Link.Explain(d.ctx, err)
	}
	for err != nil {
		if err = d.outage.Wait(d.ctx, d.client.Link, err); err != nil {
			return err
		}
		err = d.open()
	}
	return nil
}

func (d *download) Close() error {
	d.err = contract.ErrFileOperation.Errorf("%s is closed", d.query.Get("path"))
	return d.body.Close()
}

func (c *Client) transfer(ctx context.Context, method string, query url.Values, header http.Header, body io.Reader) (*http.Response, error) {
	if c.hosted.User != "" {
		query.Set("username", c.hosted.User)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.Link.URL+wire.FilesPath+"?"+query.Encode(), body)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := c.send(request)
	if err != nil {
		return nil, transport.Lost(err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response, nil
	}
	defer response.Body.Close()
	return nil, filesError(response)
}

func filesError(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	var reply envdv1.FilesError
	_ = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, &reply) // a proxy's page leaves it empty
	kind := cmp.Or(contract.ErrorKind(reply.GetKind()), map[int]contract.ErrorKind{
		http.StatusBadRequest: contract.ErrInvalidArgument, http.StatusUnauthorized: contract.ErrUnauthorized,
		http.StatusForbidden: contract.ErrPermissionDenied, http.StatusNotFound: contract.ErrFileNotFound,
		http.StatusInsufficientStorage: contract.ErrDiskFull, http.StatusBadGateway: contract.ErrConnection,
		http.StatusServiceUnavailable: contract.ErrConnection, http.StatusGatewayTimeout: contract.ErrConnection,
	}[response.StatusCode], contract.ErrFileOperation)
	err := kind.Errorf("%s", cmp.Or(strings.TrimSpace(reply.GetMessage()), response.Status))
	return err.Suggest(cmp.Or(reply.GetSuggestion(), err.Suggestion))
}
