package mcp

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/agent-sandbox-go/abx/client/tools"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/policy"
)

const sandboxArgument = "sandbox_id"

func isBrowser(tool tools.Tool) bool { return strings.HasPrefix(tool.Name, "browser_") }

// turnsOnBrowser reports whether sandboxes with this policy have their browser on.
func turnsOnBrowser(document []byte) bool {
	parsed, err := policy.Parse(document)
	if err != nil {
		return false // there is none, or creating a sandbox will say what is wrong
	}
	compiled, err := policy.Compile(parsed, policy.Options{})
	return err == nil && compiled.Rule(contract.EndpointBrowserNavigate).Enabled
}

// offerBrowser adds the browser's tools, of which the SDK tells the connected clients.
func (s *Server) offerBrowser() {
	s.browser.Do(func() { s.addTools(isBrowser) })
}

// toolsFor returns all the tools, for one sandbox. Its template or its image may turn the browser on.
func (s *Server) toolsFor(ctx context.Context, sb *sandbox) (*tools.Set, error) {
	usual, err := tools.New(ctx, sb.Sandbox, tools.Options{})
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(usual.Tools(), isBrowser) {
		s.offerBrowser()
	}
	var options tools.Options
	for _, tool := range tools.All() {
		options.Names = append(options.Names, tool.Name)
	}
	return tools.New(ctx, sb.Sandbox, options)
}

// addTools serves some of package tools, each with one more argument, which says in which sandbox.
func (s *Server) addTools(wanted func(tools.Tool) bool) {
	for _, tool := range tools.All() {
		if !wanted(tool) {
			continue
		}
		properties := tool.Schema["properties"].(map[string]any)
		properties[sandboxArgument] = map[string]any{"type": "string", "description": "The sandbox to use. By default the one created last, or else a new one."}
		timeout, _ := properties["timeout"].(map[string]any)
		usualSeconds, _ := timeout["default"].(float64)
		s.sdk.AddTool(&sdk.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema},
			func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
				ctx, session, done := s.enter(ctx, request)
				defer done()
				call, err := splitArguments(request.Params.Arguments, seconds(usualSeconds, 0))
				if err != nil {
					return answer(nil, err), nil
				}
				set, err := session.use(ctx, call.target, call.time)
				if err != nil {
					return answer(nil, err), nil
				}
				return translate(set.Call(ctx, tool.Name, call.arguments)), nil
			})
	}
}

// toolCall is a call's own arguments, the sandbox that it is for, and how long it may take.
type toolCall struct {
	arguments json.RawMessage
	target    target
	time      time.Duration
}

// splitArguments leaves it to the tool to find fault with all but the sandbox's id.
func splitArguments(arguments json.RawMessage, usualTime time.Duration) (toolCall, error) {
	call := toolCall{arguments: arguments}
	var times struct{ Timeout, Wait float64 }
	_ = json.Unmarshal(arguments, &times)
	call.time = seconds(max(times.Timeout, times.Wait), usualTime)

	var given map[string]json.RawMessage
	if _ = json.Unmarshal(arguments, &given); given[sandboxArgument] == nil {
		return call, nil
	}
	if json.Unmarshal(given[sandboxArgument], &call.target.SandboxID) != nil {
		return call, contract.ErrInvalidArgument.Errorf("%s must be a string", sandboxArgument).Suggest("Use the id from create_sandbox, or leave it out.")
	}
	delete(given, sandboxArgument)
	var err error
	call.arguments, err = json.Marshal(given)
	return call, err
}

func translate(result tools.Result) *sdk.CallToolResult {
	content := []sdk.Content{&sdk.TextContent{Text: result.Text}}
	for _, image := range result.Images {
		content = append(content, &sdk.ImageContent{Data: image.Data, MIMEType: image.MediaType})
	}
	return &sdk.CallToolResult{Content: content, IsError: result.IsError}
}
