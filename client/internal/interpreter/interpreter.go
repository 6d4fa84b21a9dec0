// Package interpreter is the client of E2B's interpreter protocol, which runs cells of code.
package interpreter

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/internal/watchdog"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const (
	// maxEventBytes has room for the largest result with all its text escaped.
	maxEventBytes = 3*wire.MaxResultBytes + 1<<20
	maxReplyBytes = 4 << 20
	maxErrorBytes = 4096
	// contextSilences bounds a call about a context, on a server that cannot say whether it is still at work.
	contextSilences = 4
)

// ErrAbsent is in the chain of a call to a sandbox that has no interpreter service.
var ErrAbsent = errors.New("the sandbox has no interpreter service")

var lenient = protojson.UnmarshalOptions{DiscardUnknown: true}

// Client talks to one sandbox's interpreter.
type Client struct {
	link *transport.Link
	// answered tells a gateway's outage from a port on which nothing ever listened.
	answered atomic.Bool
}

// New returns a client.
func New(link *transport.Link) *Client { return &Client{link: link} }

// send returns the body of a successful reply. A 404 is about a context if the call names one.
func (c *Client) send(ctx context.Context, method, path string, message proto.Message, namesContext bool) (io.ReadCloser, error) {
	var body []byte
	if message != nil {
		var err error
		if body, err = (protojson.MarshalOptions{UseProtoNames: true}).Marshal(message); err != nil {
			return nil, contract.ErrInvalidArgument.Errorf("%w", err).Suggest("Give code and variables as UTF-8.")
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.link.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, contract.AsError(err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.link.RoundTrip(request)
	if err != nil {
		return nil, transport.Lost(err)
	}
	if response.StatusCode/100 == 2 {
		c.answered.Store(true)
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, c.refusal(ctx, response, namesContext)
}

func (c *Client) refusal(ctx context.Context, response *http.Response, namesContext bool) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	text := strings.ToValidUTF8(strings.TrimSpace(string(body)), "")
	if kind := response.Header.Get(wire.ErrorKindHeader); kind != "" {
		return contract.ErrorKind(kind).Errorf("%s", text).Suggest(response.Header.Get(wire.ErrorSuggestionHeader))
	}
	absent := contract.ErrNotSupported.Errorf("%w", ErrAbsent).Suggest("Use a template with one, such as code-interpreter-v1.")
	switch response.StatusCode {
	case http.StatusNotFound:
		if namesContext {
			return contract.ErrProcessNotFound.Errorf("%s", text).Suggest("List the code contexts, or create one.")
		}
		return absent
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		// A gateway says the same of a closed port and of a sandbox that is gone.
		err := c.link.Explain(ctx, transport.Lost(errors.New(response.Status)))
		if errors.Is(err, contract.ErrConnection) && !c.answered.Load() {
			return absent
		}
		return err
	case http.StatusUnauthorized, http.StatusForbidden:
		return contract.ErrUnauthorized.Errorf("%s: %s", response.Status, text)
	}
	return contract.ErrCodeExecution.Errorf("%s: %s", response.Status, text)
}

// Execute runs a cell and gives each event to handle. It is never repeated, since the cell may have run.
func (c *Client) Execute(ctx context.Context, request *envdv1.ExecuteRequest, handle func(*envdv1.ExecuteEvent) error) error {
	return c.link.Explain(ctx, c.execute(ctx, request, handle))
}

func (c *Client) execute(ctx context.Context, request *envdv1.ExecuteRequest, handle func(*envdv1.ExecuteEvent) error) error {
	body, err := c.send(ctx, http.MethodPost, wire.ExecutePath, request, request.GetContextId() != "")
	if err != nil {
		return err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		event := &envdv1.ExecuteEvent{}
		if err := lenient.Unmarshal(lines.Bytes(), event); err != nil {
			if !lines.Scan() {
				break // The stream was cut in this line.
			}
			return contract.ErrProtocol.Errorf("the interpreter sent a malformed event: %w", err)
		}
		if event.GetType() == wire.EventEnd {
			lines.Scan() // A connection is used again only once its reply has been read to the end.
			return nil
		}
		if event.DataText = ""; len(event.GetData().GetFields()) > 0 {
			var exact struct{ Data json.RawMessage }
			_ = json.Unmarshal(lines.Bytes(), &exact) // it has been parsed once
			event.DataText = string(exact.Data)
		}
		if err := handle(event); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return contract.ErrProtocol.Errorf("the interpreter sent an event of more than %d MiB", maxEventBytes>>20)
	}
	return transport.Lost(errors.Join(errors.New("the cell's stream ended before the cell did"), lines.Err()))
}

func (c *Client) call(ctx context.Context, method, path string, message proto.Message, decode func([]byte) error) error {
	body, err := c.send(watchdog.AtMost(ctx, contextSilences), method, path, message, path != wire.ContextsPath)
	if err != nil {
		return err
	}
	defer body.Close()
	reply, err := io.ReadAll(io.LimitReader(body, maxReplyBytes))
	if err != nil {
		return transport.Lost(err)
	}
	if decode == nil {
		return nil
	}
	if err := decode(reply); err != nil {
		return contract.ErrProtocol.Errorf("the interpreter sent a malformed reply: %w", err)
	}
	return nil
}

// Create makes a context.
func (c *Client) Create(ctx context.Context, request *envdv1.CreateContextRequest) (*envdv1.CodeContext, error) {
	made := &envdv1.CodeContext{}
	err := c.call(ctx, http.MethodPost, wire.ContextsPath, request, func(reply []byte) error { return lenient.Unmarshal(reply, made) })
	return made, c.link.Explain(ctx, err)
}

// List returns the contexts.
func (c *Client) List(ctx context.Context) (contexts []*envdv1.CodeContext, err error) {
	err = c.link.Retry(ctx, func() error {
		return c.call(ctx, http.MethodGet, wire.ContextsPath, nil, func(reply []byte) error {
			var items []json.RawMessage
			err := json.Unmarshal(reply, &items)
			for i := 0; i < len(items) && err == nil; i++ {
				contexts = append(contexts, &envdv1.CodeContext{})
				err = lenient.Unmarshal(items[i], contexts[i])
			}
			return err
		})
	})
	return contexts, err
}

// Restart empties a context.
func (c *Client) Restart(ctx context.Context, id string) error {
	return c.change(ctx, http.MethodPost, id, wire.RestartSuffix)
}

// Remove ends a context.
func (c *Client) Remove(ctx context.Context, id string) error {
	return c.change(ctx, http.MethodDelete, id, "")
}

func (c *Client) change(ctx context.Context, method, id, suffix string) error {
	if strings.Trim(id, ".") == "" {
		return contract.ErrInvalidArgument.Errorf("%q is no code context's id", id)
	}
	return c.link.Explain(ctx, c.call(ctx, method, wire.ContextsPath+"/"+url.PathEscape(id)+suffix, nil, nil))
}
