package browser

import (
	"context"
	"sync"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/cdproto/inspector"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

const (
	viewportWidth  = 1280
	viewportHeight = 720
	probeTimeout   = 2 * time.Second
	// maxChecks bounds the requests whose URL is being checked, which may take a name lookup.
	maxChecks = 64
)

// tab is the page of a running browser.
type tab struct {
	chromium *chromium
	guard    *guard
	ctx      context.Context // ends with the browser
	cancel   context.CancelFunc
	frame    cdp.FrameID

	mu      sync.Mutex
	changed chan struct{} // closed and replaced when loading changes
	loading loading
}

// loading is what the main frame has done since the last call to navigate.
type loading struct {
	busy    bool // a new document is on its way
	loader  cdp.LoaderID
	reached map[string]bool // the lifecycle events of that loader
	// committed holds every loader that became the frame's.
	committed map[cdp.LoaderID]bool
	status    int64
	refusal   error // why the URL rules stopped a document
}

func (t *tab) close() {
	t.cancel()
	t.chromium.stop()
}

func (t *tab) prepare(checkURL func(context.Context, string) error, record func(Message)) error {
	tree, err := chromedp.Call(t.ctx, page.GetFrameTree, cdp.Empty{})
	if err != nil {
		return err
	}
	t.frame = tree.FrameTree.Frame.ID
	if err := chromedp.Listen(t.ctx, t.observe); err != nil {
		return err
	}
	messages, requests := chromedp.Console(t.ctx), chromedp.BrowserEvents(t.ctx, fetch.RequestPaused)
	go func() {
		for message, err := range messages {
			if message.IsException() {
				message.Type = chromedp.ConsoleError
			}
			if err == nil {
				record(Message{Type: string(message.Type), Text: message.Text, Time: message.Time})
			}
		}
	}()
	go func() {
		// A request that nobody decides would hang, so the browser goes if this loop does.
		defer t.cancel()
		slots := make(chan struct{}, maxChecks)
		for request, err := range requests {
			if err != nil {
				return
			}
			slots <- struct{}{}
			go func() {
				defer func() { <-slots }()
				t.decide(request, checkURL(t.ctx, request.Request.URL))
			}()
		}
	}()
	// On the browser and not on the page, this covers frames, workers and pop-ups too.
	if _, err := chromedp.CallBrowser(t.ctx, fetch.Enable, fetch.EnableParams{}); err != nil {
		return err
	}
	if _, err := chromedp.CallBrowser(t.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: cdpbrowser.SetDownloadBehaviorBehaviorDeny, BrowserContextID: chromedp.FromContext(t.ctx).BrowserContextID,
	}); err != nil {
		return err
	}
	return chromedp.Do(t.ctx, chromedp.EmulateViewport(viewportWidth, viewportHeight))
}

// decide lets a paused request go on, or fails it. Either fails only if the request has gone.
func (t *tab) decide(request fetch.EventRequestPaused, refusal error) {
	if refusal == nil {
		t.guard.approve(request.Request.URL)
		_, _ = chromedp.CallBrowser(t.ctx, fetch.ContinueRequest, fetch.ContinueRequestParams{RequestID: request.RequestID})
		return
	}
	if request.FrameID == t.frame && request.ResourceType == network.ResourceTypeDocument {
		t.update(func(l *loading) { l.refusal = refusal })
	}
	_, _ = chromedp.CallBrowser(t.ctx, fetch.FailRequest, fetch.FailRequestParams{RequestID: request.RequestID, ErrorReason: network.ErrorReasonBlockedByClient})
}

// observe is given the page's events in order, and must not wait.
func (t *tab) observe(event any) {
	switch event := event.(type) {
	case *inspector.EventTargetCrashed, *inspector.EventDetached:
		t.cancel()
	case *page.EventJavascriptDialogOpening:
		// An open dialog would block the page for good.
		accept := event.Type == page.DialogTypeBeforeunload
		go func() {
			_, _ = chromedp.Call(t.ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: accept})
		}()
	case *page.EventFrameRequestedNavigation:
		if event.FrameID == t.frame && event.Disposition == page.ClientNavigationDispositionCurrentTab {
			t.update(func(l *loading) { l.busy = true })
		}
	case *page.EventFrameStoppedLoading:
		if event.FrameID == t.frame {
			t.update(func(l *loading) { l.busy = false })
		}
	case *network.EventResponseReceived:
		if event.FrameID == t.frame && event.Type == network.ResourceTypeDocument {
			t.update(func(l *loading) { l.status = event.Response.Status })
		}
	case *page.EventLifecycleEvent:
		if event.FrameID == t.frame {
			t.update(func(l *loading) { l.reach(event.LoaderID, event.Name) })
		}
	}
}

func (l *loading) reach(loader cdp.LoaderID, stage string) {
	if stage == lifecycleEvents["commit"] {
		l.loader, l.reached = loader, map[string]bool{}
		if l.committed != nil {
			l.committed[loader] = true
		}
	}
	if loader == l.loader {
		l.reached[stage] = true
		l.busy = l.busy && stage != lifecycleEvents["domcontentloaded"]
	}
}

func (t *tab) update(change func(*loading)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.loading)
	close(t.changed)
	t.changed = make(chan struct{})
}

// await waits until the condition holds.
func (t *tab) await(ctx context.Context, condition func(*loading) bool) error {
	for {
		t.mu.Lock()
		holds, changed := condition(&t.loading), t.changed
		t.mu.Unlock()
		if holds {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// recover frees a page that a script or a load still holds after a call gave up
// on it. If it stays stuck, the next call starts a new browser.
func (t *tab) recover() {
	try := func(timeout time.Duration, method string, params any) bool {
		ctx, cancel := context.WithTimeout(t.ctx, timeout)
		defer cancel()
		return chromedp.FromContext(ctx).Target.Call(ctx, method, params, nil) == nil
	}
	probe := runtime.EvaluateParams{Expression: "0"}
	if try(probeTimeout, runtime.Evaluate.Method, probe) {
		return
	}
	try(probeTimeout, page.StopLoading.Method, cdp.Empty{})
	try(probeTimeout, runtime.TerminateExecution.Method, cdp.Empty{})
	if !try(5*probeTimeout, runtime.Evaluate.Method, probe) {
		t.cancel()
	}
}
