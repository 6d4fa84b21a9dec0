package tools

import (
	"context"
	"fmt"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

type navigateArgs struct {
	URL string `json:"url" jsonschema:"An http or https address."`
}

type contentArgs struct {
	HTML bool `json:"html,omitempty" jsonschema:"Return the HTML, in which to find selectors, instead of the text."`
}

type screenshotArgs struct {
	Selector string `json:"selector,omitempty" jsonschema:"Show only this element."`
	FullPage bool   `json:"full_page,omitempty" jsonschema:"Show the whole page, and not only what fits the window."`
}

type clickArgs struct {
	Selector string `json:"selector" jsonschema:"CSS, text=... or xpath=... The first visible match is used."`
}

type typeArgs struct {
	clickArgs
	Text string `json:"text" jsonschema:"What the field is to hold."`
}

type evaluateArgs struct {
	Script string `json:"script" jsonschema:"A JavaScript expression. A promise is awaited."`
}

func browserTools() []definition {
	return []definition{
		define("browser_navigate", "Open a page in the sandbox's browser, and return its text.", (*Set).navigate).needing(contract.EndpointBrowserNavigate),
		define("browser_content", "Return the open page's text or HTML.", (*Set).pageContent).needing(contract.EndpointBrowserContent),
		define("browser_screenshot", "Take a picture of the open page.", (*Set).screenshot).needing(contract.EndpointBrowserScreenshot),
		define("browser_click", "Click an element of the open page.", (*Set).click).needing(contract.EndpointBrowserClick),
		define("browser_type", "Empty a field of the open page, and type into it.", (*Set).typeText).needing(contract.EndpointBrowserType),
		define("browser_evaluate", "Run JavaScript in the open page, and return its value as JSON.", (*Set).evaluate).needing(contract.EndpointBrowserEvaluate),
		define("browser_console", "Return the open page's console messages since the last call.", (*Set).console).needing(contract.EndpointBrowserConsole),
	}
}

// trimmed is the reply for text of any length.
func (s *Set) trimmed(ctx context.Context, text string, err error) (reply, error) {
	if err != nil {
		return reply{}, err
	}
	shown, rest := s.trim(ctx, "text", []byte(text), 0)
	return reply{text: joinLines(shown, remark(rest))}, nil
}

func (s *Set) navigate(ctx context.Context, in navigateArgs) (reply, error) {
	page, err := s.sandbox.Server().BrowserNavigate(ctx, &abxv1.BrowserNavigateRequest{Url: in.URL})
	if err != nil {
		return reply{}, err
	}
	r, err := s.pageContent(ctx, contentArgs{})
	r.text = joinLines(fmt.Sprintf("[HTTP status %d]", page.GetStatus()), r.text)
	return r, err
}

func (s *Set) pageContent(ctx context.Context, in contentArgs) (reply, error) {
	request := &abxv1.BrowserContentRequest{Type: "text"}
	if in.HTML {
		request.Type = "html"
	}
	page, err := s.sandbox.Server().BrowserContent(ctx, request)
	return s.trimmed(ctx, fmt.Sprintf("[%q at %s]\n%s", page.GetTitle(), page.GetUrl(), page.GetContent()), err)
}

func (s *Set) screenshot(ctx context.Context, in screenshotArgs) (reply, error) {
	shot, err := s.sandbox.Server().BrowserScreenshot(ctx, &abxv1.BrowserScreenshotRequest{Selector: in.Selector, FullPage: &in.FullPage})
	if err != nil {
		return reply{}, err
	}
	return imageReply("the screenshot", shot.GetImage())
}

func (s *Set) click(ctx context.Context, in clickArgs) (reply, error) {
	_, err := s.sandbox.Server().BrowserClick(ctx, &abxv1.BrowserClickRequest{Selector: in.Selector})
	return s.trimmed(ctx, "Clicked.", err)
}

func (s *Set) typeText(ctx context.Context, in typeArgs) (reply, error) {
	_, err := s.sandbox.Server().BrowserType(ctx, &abxv1.BrowserTypeRequest{Selector: in.Selector, Text: &in.Text, Clear: true, Delay: new(int32(0))})
	return s.trimmed(ctx, "Typed.", err)
}

func (s *Set) evaluate(ctx context.Context, in evaluateArgs) (reply, error) {
	value, err := s.sandbox.Server().BrowserEvaluate(ctx, &abxv1.BrowserEvaluateRequest{Script: in.Script})
	return s.trimmed(ctx, value.GetResultJson(), err)
}

func (s *Set) console(ctx context.Context, _ struct{}) (reply, error) {
	console, err := s.sandbox.Server().BrowserConsole(ctx, nil)
	var text strings.Builder
	for _, message := range console.GetLogs() {
		fmt.Fprintf(&text, "%s: %s\n", message.GetType(), message.GetText())
	}
	return s.trimmed(ctx, text.String(), err)
}
