package browser

import (
	"bytes"
	"context"
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/agent-sandbox-go/abx/contract"
)

// objectGroup holds the page's objects that a call refers to, until it ends.
const objectGroup = "abx"

// lifecycleEvents are Chromium's names for the stages that a navigation can wait for.
var lifecycleEvents = map[string]string{"commit": "init", "domcontentloaded": "DOMContentLoaded", "load": "load", "networkidle": "networkIdle"}

// Document describes the page.
type Document struct {
	URL, Title string
	// Content is set by [Browser.Content], and Status by [Browser.Navigate].
	Content string
	Status  int64
}

func describe(ctx context.Context, content string) (Document, error) {
	return chromedp.Run(ctx, chromedp.Evaluate[Document](`({URL: location.href, Title: document.title, Content: `+content+`})`))
}

// Navigate opens a URL and waits for a stage of its loading.
func (b *Browser) Navigate(ctx context.Context, url, stage string, timeout time.Duration) (Document, error) {
	event, known := lifecycleEvents[stage]
	if !known {
		return Document{}, contract.ErrInvalidArgument.Errorf("wait_until must be networkidle, load, domcontentloaded or commit")
	}
	return use(ctx, b, timeout, func(ctx context.Context, t *tab) (Document, error) {
		t.update(func(l *loading) { l.committed, l.status, l.refusal = map[cdp.LoaderID]bool{}, 0, nil })
		defer t.update(func(l *loading) { l.committed = nil })
		started, err := chromedp.Call(ctx, page.Navigate, page.NavigateParams{URL: url})
		if err != nil {
			return Document{}, err
		}
		// An error status with an empty body is a reply like any other.
		failed := started.ErrorText != "" && !strings.HasSuffix(started.ErrorText, "ERR_HTTP_RESPONSE_CODE_FAILURE")
		var status int64
		var refusal error
		// A jump within the document has no loader. A script may lead on to another document, which is then the one waited for.
		err = t.await(ctx, func(l *loading) bool {
			status, refusal = l.status, l.refusal
			return failed || started.LoaderID == "" || l.committed[started.LoaderID] && l.reached[event]
		})
		switch {
		case refusal != nil:
			return Document{}, refusal
		case err != nil:
			return Document{}, err
		case failed:
			return Document{}, contract.ErrServer.Errorf("the page could not be loaded: %s", started.ErrorText).Suggest("Check that its server is up and can be reached.")
		}
		document, err := describe(ctx, `""`)
		document.Status = status
		return document, err
	})
}

// Content returns the page's HTML, or its text as it is shown.
func (b *Browser) Content(ctx context.Context, asText bool) (Document, error) {
	content := `(document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "") + (document.documentElement?.outerHTML ?? "")`
	if asText {
		content = `document.body?.innerText ?? ""`
	}
	return use(ctx, b, UsualTimeout, func(ctx context.Context, _ *tab) (Document, error) { return describe(ctx, content) })
}

// Evaluate runs a script and returns its value as JSON. A function is called, and a promise is awaited.
func (b *Browser) Evaluate(ctx context.Context, script string, timeout time.Duration) ([]byte, error) {
	if isFunction, _ := regexp.MatchString(`^\s*(async\s+)?function\s*\(`, script); isFunction {
		script = "(" + script + "\n)"
	}
	return use(ctx, b, timeout, func(ctx context.Context, _ *tab) ([]byte, error) {
		defer release(ctx)
		value, err := evaluate(ctx, script)
		if err != nil {
			return nil, err
		}
		if value.ObjectID == "" {
			return value.Value, nil
		}
		var encoded string
		err = callOn(ctx, value.ObjectID, `async function() { return JSON.stringify(await (typeof this === "function" ? this() : this)) ?? "" }`, &encoded)
		// The page may have replaced JSON.stringify.
		var compact bytes.Buffer
		if err == nil && encoded != "" {
			err = json.Compact(&compact, []byte(encoded))
		}
		return compact.Bytes(), err
	})
}

func evaluate(ctx context.Context, script string) (*runtime.RemoteObject, error) {
	result, err := chromedp.Call(ctx, runtime.Evaluate, runtime.EvaluateParams{Expression: script, ObjectGroup: objectGroup, UserGesture: new(true)})
	if err == nil {
		err = thrown(result.ExceptionDetails)
	}
	return result.Result, err
}

// callOn calls a function with an object as its this, and decodes the result.
func callOn(ctx context.Context, object runtime.RemoteObjectID, function string, into any) error {
	result, err := chromedp.Call(ctx, runtime.CallFunctionOn, runtime.CallFunctionOnParams{
		FunctionDeclaration: function, ObjectID: object, ReturnByValue: new(true), AwaitPromise: new(true), UserGesture: new(true),
	})
	if err == nil {
		err = thrown(result.ExceptionDetails)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(result.Result.Value, into)
}

func thrown(details *runtime.ExceptionDetails) error {
	if details == nil {
		return nil
	}
	message := details.Text
	if exception := details.Exception; exception != nil {
		message += " " + exception.Description + string(exception.Value)
	}
	return contract.ErrCodeExecution.Errorf("%s", message).Suggest("Correct the script.")
}

func release(ctx context.Context) {
	_, _ = chromedp.Call(ctx, runtime.ReleaseObjectGroup, runtime.ReleaseObjectGroupParams{ObjectGroup: objectGroup}) // They go with the document anyway.
}
