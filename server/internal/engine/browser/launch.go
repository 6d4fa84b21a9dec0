package browser

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/engine/process"
	"github.com/agent-sandbox-go/abx/server/internal/engine/tool"
)

const (
	launchTimeout = time.Minute
	keptLog       = 2 << 10
)

var programNames = []string{"chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "chrome-headless-shell", "headless_shell"}

var flags = []string{
	// A pipe, unlike a port, cannot be used by the sandbox's other programs to get round the URL rules.
	"--headless", "--remote-debugging-pipe",
	// Its own sandbox needs namespaces, which the one that it runs in refuses.
	"--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
	"--no-first-run", "--no-default-browser-check", "--password-store=basic", "--hide-scrollbars", "--mute-audio",
	"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
	"--disable-default-apps", "--disable-breakpad", "--disable-domain-reliability", "--no-pings", "--metrics-recording-only",
	"--disable-features=Translate,MediaRouter,OptimizationHints,AutofillServerCommunication,NetworkTimeServiceQuerying,BackForwardCache",
	// No proxy sees WebRTC over UDP, so the URL rules could not hold for it. Builds differ in which flag they read.
	"--webrtc-ip-handling-policy=disable_non_proxied_udp", "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
	"--disable-background-timer-throttling", "--disable-renderer-backgrounding", "--disable-backgrounding-occluded-windows",
}

// chromium is a running browser, and the chromedp.Allocator that hands it over.
// It runs in the process engine, so it has a command's user, limits and environment.
type chromium struct {
	process *process.Process
	conn    *chromedp.PipeConn
	profile string
}

func findProgram(options Options) (string, error) {
	names := programNames
	if options.Path != "" {
		names = []string{options.Path}
	}
	for _, name := range names {
		if path, err := process.LookPath(name, options.Processes.Env().Get("PATH"), ""); err == nil {
			return path, nil
		}
	}
	return "", contract.ErrBrowserUnavailable.Errorf("no browser is installed: none of %s is on PATH", strings.Join(names, ", "))
}

func startChromium(options Options) (_ *chromium, err error) {
	program, err := findProgram(options)
	if err != nil {
		return nil, err
	}
	c := &chromium{}
	if c.profile, err = os.MkdirTemp("", "abx-browser-"); err != nil {
		return nil, err
	}
	if who := options.Account; who.Foreign() {
		_ = os.Chown(c.profile, who.UID, who.GID) // If that matters, Chromium says so.
	}
	theirIn, ourOut, inErr := os.Pipe()
	ourIn, theirOut, outErr := os.Pipe()
	defer theirIn.Close()
	defer theirOut.Close()
	if err = cmp.Or(inErr, outErr); err == nil {
		c.process, err = options.Processes.Start(process.Spec{
			Kind: tool.Helper, Argv: slices.Concat([]string{program}, flags, []string{"--user-data-dir=" + c.profile, "about:blank"}),
			// These keep its crash database and caches out of the user's home.
			Env:     map[string]string{"XDG_CONFIG_HOME": c.profile, "XDG_CACHE_HOME": c.profile, "TMPDIR": c.profile},
			Account: options.Account, MergeOutput: true, LogBytes: keptLog, ExtraFiles: []*os.File{theirIn, theirOut},
		})
	}
	if err != nil {
		ourIn.Close()
		ourOut.Close()
		os.Remove(c.profile)
		return nil, contract.ErrBrowserUnavailable.Errorf("the browser does not start: %w", err)
	}
	c.conn = chromedp.NewPipeConn(ourIn, ourOut)
	return c, nil
}

func (c *chromium) Allocate(ctx context.Context, options ...chromedp.BrowserOption) (*chromedp.Browser, error) {
	return chromedp.NewBrowserTransport(ctx, c.conn, options...)
}

func (c *chromium) Wait() { <-c.process.Done() }

// stop ends the browser, removes its profile and returns the end of what it printed.
func (c *chromium) stop() (log string) {
	c.process.Kill(process.Killed)
	c.Wait()
	output := c.process.Follow(0)
	for chunk, err := output.Next(context.Background()); err == nil; chunk, err = output.Next(context.Background()) {
		log += string(chunk.Data)
	}
	output.Close()
	c.process.Forget()
	c.conn.Close()
	os.RemoveAll(c.profile)
	return strings.ToValidUTF8(strings.TrimSpace(log), "")
}

// launch starts the browser and readies its page.
func launch(options Options, record func(Message)) (*tab, error) {
	guard, err := startGuard(options)
	if err != nil {
		return nil, contract.ErrBrowserUnavailable.Errorf("the browser's guard does not start: %w", err)
	}
	c, err := startChromium(options)
	if err != nil {
		guard.close()
		return nil, err
	}
	t := &tab{chromium: c, guard: guard, changed: make(chan struct{})}
	var allocator context.Context
	allocator, t.cancel = chromedp.NewAllocatorContext(context.Background(), c)
	context.AfterFunc(allocator, guard.close)
	go func() {
		c.Wait()
		t.cancel()
	}()
	defer time.AfterFunc(launchTimeout, t.cancel).Stop()
	if t.ctx, err = openPage(allocator, guard); err == nil {
		err = t.prepare(options.CheckURL, record)
	}
	if err != nil {
		t.cancel()
		return nil, contract.ErrBrowserUnavailable.Errorf("the browser does not start: %s", cmp.Or(c.stop(), err.Error()))
	}
	return t, nil
}

// openPage returns the context of a page behind the guard, which ends with the allocator's.
// The page has a browser context of its own, because the proxy of one cannot be
// overridden by flags that a wrapper script or the image's settings add.
func openPage(allocator context.Context, guard *guard) (context.Context, error) {
	first, _ := chromedp.NewContext(allocator, chromedp.WithLogf(func(string, ...any) {}), chromedp.WithErrorf(func(string, ...any) {}))
	if err := chromedp.Do(first); err != nil {
		return nil, err
	}
	guarded, _ := chromedp.NewContext(first, chromedp.WithNewBrowserContext(func(params *target.CreateBrowserContextParams) {
		params.ProxyServer, params.ProxyBypassList = guard.proxyRules()
	}))
	return guarded, nil
}
