package rest

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/limits"
	"github.com/agent-sandbox-go/abx/server/internal/route"
)

const replyBuffer = 64 << 10

// exchange is an admitted request and its reply.
type exchange struct {
	w          *echo.Response
	request    *http.Request
	route      *route.Route
	call       *admission.Call
	parameters map[string]string
	badBody    bool
}

// audited returns err as the audit log wants it, which has a code for a body that could not be read.
func (x *exchange) audited(err error) error {
	coded := contract.AsError(err)
	if !x.badBody || coded.WireCode != "" {
		return err
	}
	labelled := *coded
	labelled.WireCode = "bad_body"
	return &labelled
}

func (x *exchange) run(ctx context.Context) error {
	if x.route.Plain != nil {
		return x.plain(ctx)
	}
	query, err := wire.ParseQuery(x.request.URL.RawQuery)
	if err != nil {
		return err
	}
	body, err := x.body()
	if err != nil {
		return err
	}
	in := x.route.NewRequest()
	if x.route.Upload != nil {
		return x.upload(ctx, in, body)
	}
	if err := x.decode(in, query, body); err != nil {
		return err
	}
	switch {
	case x.route.Events != nil:
		return x.events(ctx, in)
	case x.route.Download != nil:
		return x.download(ctx, in)
	default:
		return x.reply(x.route.Unary(ctx, in))
	}
}

func (x *exchange) plain(ctx context.Context) error {
	body, err := x.body()
	if err != nil {
		return err
	}
	request := x.request.WithContext(ctx)
	request.Body = io.NopCloser(body)
	for name, value := range x.parameters {
		request.SetPathValue(name, value)
	}
	return x.route.Plain(x.w, request)
}

func (x *exchange) decode(in proto.Message, query map[string]string, body io.Reader) error {
	if wire.HasBody(x.route.Method) {
		data, err := io.ReadAll(body)
		if err == nil {
			err = wire.UnmarshalRequest(data, in)
		}
		if x.badBody = err != nil; x.badBody {
			return err
		}
	} else if err := wire.SetParameters(query, in); err != nil {
		return err
	}
	if err := wire.SetParameters(x.parameters, in); err != nil {
		return err
	}
	return wire.Validate(in)
}

// body returns the request's body, within max_request_bytes and with coded errors.
func (x *exchange) body() (io.Reader, error) {
	if encoding := x.request.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, contract.ErrUnsupportedEncoding.Errorf("the body has the Content-Encoding %q", encoding)
	}
	limit := int64(x.call.Limit(limits.MaxRequestBytes))
	if limit <= 0 {
		return codedBody{x.request.Body}, nil
	}
	if x.request.ContentLength > limit {
		return nil, route.TooLarge(limit)
	}
	return codedBody{http.MaxBytesReader(x.w.Writer, x.request.Body, limit)}, nil
}

type codedBody struct{ io.Reader }

func (b codedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return n, route.TooLarge(large.Limit)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return n, contract.ErrInvalidArgument.Errorf("the body did not arrive whole: %v", err).Suggest("Send it again.")
	}
	return n, err
}

func (x *exchange) reply(out proto.Message, err error) error {
	switch {
	case err != nil:
	case proto.Size(out) <= replyBuffer:
		writeJSON(x.w, http.StatusOK, wire.AppendReply(make([]byte, 0, 256), out))
	default:
		x.w.Header().Set("Content-Type", jsonType)
		_ = wire.WriteReply(x.w, out) // A caller who has gone needs no reply.
	}
	return err
}

func (x *exchange) events(ctx context.Context, in proto.Message) error {
	var pending []byte
	flush := func() error {
		if !x.w.Committed {
			x.w.Header().Set("Content-Type", "text/event-stream")
			x.w.Header().Set("Cache-Control", "no-cache")
			x.w.Header().Set("X-Accel-Buffering", "no")
		}
		if _, err := x.w.Write(pending); err != nil {
			return err
		}
		pending = pending[:0]
		return http.NewResponseController(x.w.Writer).Flush()
	}
	err := x.route.Events(ctx, in, func(event proto.Message) error {
		before := len(pending)
		if pending = wire.AppendEvent(pending, event); len(pending) == before || len(pending) >= replyBuffer {
			return flush()
		}
		return nil
	})
	if len(pending) > 0 {
		_ = flush() // The handler's own outcome is what counts.
	}
	return err
}

func (x *exchange) upload(ctx context.Context, in proto.Message, body io.Reader) error {
	content, err := wire.ReadRequestContent(body, in)
	if x.badBody = err != nil; x.badBody {
		return err
	}
	if wire.Validate(in) != nil {
		// What is missing may come after the content, as it does when keys are sorted.
		spooled, err := spool(content)
		if err != nil {
			return err
		}
		defer spooled.Close()
		if err := wire.Validate(in); err != nil {
			return err
		}
		content = spooled
	}
	return x.reply(x.route.Upload(ctx, in, content))
}

// spool reads content to its end, into a file without a name unless it is small.
func spool(content io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(content, 256<<10)
	if _, err := buffered.Peek(buffered.Size()); errors.Is(err, io.EOF) {
		return io.NopCloser(buffered), nil
	} else if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "abx-upload-")
	if err != nil {
		return nil, contract.ErrFileOperation.Errorf("no room for content that comes before its path: %v", err).Suggest("Send the path first.")
	}
	_ = os.Remove(file.Name()) // It was made a moment ago.
	if _, err = io.Copy(file, buffered); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// download sends nothing until a buffer is full, so an early failure is still an ordinary error reply.
func (x *exchange) download(ctx context.Context, in proto.Message) error {
	x.w.Header().Set("Content-Type", jsonType)
	out := bufio.NewWriterSize(x.w, replyBuffer)
	_, _ = out.Write(wire.ReplyHead(x.route.NewReply())) // A bufio.Writer keeps its error for Flush.
	content := base64.NewEncoder(base64.StdEncoding, out)
	reply, err := x.route.Download(ctx, in, content)
	if err != nil {
		return err
	}
	_ = content.Close()
	_, _ = out.Write(wire.ReplyTail(reply))
	if !x.w.Committed {
		x.w.Header().Set("Content-Length", strconv.Itoa(out.Buffered()))
	}
	return out.Flush()
}
