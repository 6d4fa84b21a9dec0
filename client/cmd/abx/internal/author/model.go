package author

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxReplyBytes = 1 << 20
	replyTimeout  = 10 * time.Minute
	// A busy endpoint is tried this many times, and waited for no longer than maxRetryAfter.
	maxTries      = 3
	maxRetryAfter = 30 * time.Second
)

// Model is an endpoint of OpenAI's Chat Completions protocol.
type Model struct {
	url, name, key string
	http           *http.Client
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// OpenModel returns the configured model. There is no default, so a description goes only where the user has said.
func OpenModel(settings provider.Settings) (*Model, error) {
	base, name := settings(contract.ConfigLLMBaseURL), settings(contract.ConfigLLMModel)
	if base == "" || name == "" {
		return nil, contract.ErrModelNotConfigured.Errorf("no model is set up: it takes both llm_base_url and llm_model")
	}
	const route = "/chat/completions"
	m := &Model{url: strings.TrimSuffix(base, route) + route, name: name, key: settings(contract.ConfigLLMAPIKey), http: e2bapi.NewHTTP(settings)}
	m.http.Timeout = replyTimeout
	return m, nil
}

// complete returns the model's next message.
func (m *Model) complete(ctx context.Context, conversation []message) (string, error) {
	body, err := json.Marshal(struct {
		Model    string    `json:"model"`
		Messages []message `json:"messages"`
	}{m.name, conversation})
	if err != nil {
		return "", err
	}
	for try := 1; ; try++ {
		response, data, err := m.post(ctx, body)
		if ctx.Err() != nil {
			return "", ctx.Err()
		} else if err != nil {
			return "", contract.ErrConnection.Errorf("the model cannot be reached: %v", cmp.Or(errors.Unwrap(err), err)).Suggest("Check llm_base_url with `abx config`.")
		}
		wait := time.Duration(try) * time.Second
		if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 32); err == nil {
			wait = time.Duration(seconds) * time.Second
		}
		isBusy := response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= http.StatusInternalServerError
		if !isBusy || try == maxTries || wait > maxRetryAfter {
			return m.read(response, data)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

func (m *Model) post(ctx context.Context, body []byte) (*http.Response, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.url, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if m.key != "" {
		request.Header.Set("Authorization", "Bearer "+m.key)
	}
	response, err := m.http.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	return response, data, err
}

func (m *Model) read(response *http.Response, data []byte) (string, error) {
	var reply struct {
		Choices []struct{ Message message }
		Error   struct{ Message string }
	}
	_ = json.Unmarshal(data, &reply) // a proxy's page leaves it empty
	said := cmp.Or(reply.Error.Message, response.Status)
	if m.key != "" { // some endpoints quote the key that they refuse
		said = strings.ReplaceAll(said, m.key, "********")
	}
	const remedy = "Check llm_base_url, which often ends in /v1, and llm_model."
	switch {
	case response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden:
		return "", contract.ErrModelNotConfigured.Errorf("the model's endpoint refused llm_api_key: %.500s", said)
	case response.StatusCode != http.StatusOK:
		return "", contract.ErrTemplateGeneration.Errorf("the model's endpoint failed: %.500s", said).Suggest(remedy)
	case len(data) > maxReplyBytes:
		return "", contract.ErrTemplateGeneration.Errorf("the model's reply is longer than 1 MiB")
	case len(reply.Choices) == 0:
		return "", contract.ErrTemplateGeneration.Errorf("the reply is not a chat completion: %.500s", said).Suggest(remedy)
	}
	// Some endpoints refuse a conversation that holds an empty message.
	return cmp.Or(reply.Choices[0].Message.Content, "(nothing)"), nil
}
