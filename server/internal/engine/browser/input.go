package browser

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/agent-sandbox-go/abx/contract"
)

const (
	pollInterval = 50 * time.Millisecond
	// keyAllowance is the time that one key may take, beside its delay.
	keyAllowance = 100 * time.Millisecond
)

// locate scrolls to an element and gives its middle, or says why it cannot be used.
const locate = `function() {
	if (!this.checkVisibility({visibilityProperty: true})) return {Obstacle: "is not visible"};
	if (this.matches(":disabled")) return {Obstacle: "is disabled"};
	this.scrollIntoViewIfNeeded();
	const box = [...this.getClientRects()].find(r => r.width && r.height);
	if (!box) return {Obstacle: "has no size"};
	const X = (Math.max(box.left, 0) + Math.min(box.right, innerWidth)) / 2;
	const Y = (Math.max(box.top, 0) + Math.min(box.bottom, innerHeight)) / 2;
	const top = document.elementFromPoint(X, Y);
	return {X, Y, Covered: !this.contains(top) && !top?.contains(this) && top?.closest("label")?.control !== this};
}`

// focus puts the caret at the end of an element, and selectAll takes in its content.
const (
	focus = `function() {
	if (document.activeElement === this) return true;
	this.focus();
	getSelection().modify("move", "forward", "documentboundary");
	return true;
}`
	selectAll = `function() { return document.execCommand("selectAll") }`
)

type place struct {
	X, Y     float64
	Covered  bool
	Obstacle string
}

// awaitElement waits until a selector finds an element that can be used.
func awaitElement(ctx context.Context, selector string, uncovered bool) (runtime.RemoteObjectID, place, error) {
	obstacle := "matches nothing"
	for {
		var at place
		element, err := find(ctx, selector)
		if errors.Is(err, contract.ErrInvalidArgument) {
			return "", at, err
		}
		// Any other failure may only mean that the document is being replaced.
		if element != "" && callOn(ctx, element, locate, &at) == nil {
			if at.Obstacle == "" && (!at.Covered || !uncovered) {
				return element, at, nil
			}
			obstacle = cmp.Or(at.Obstacle, "is covered by another element")
		}
		if pause(ctx, pollInterval) != nil {
			return "", at, contract.ErrTimeout.Errorf("the time is up, and %q %s", selector, obstacle).Suggest("Check the selector, or allow more time.")
		}
	}
}

func pause(ctx context.Context, delay time.Duration) error {
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// settle waits for a document that the last input asked for. The input has been
// given, so running out of time here is no failure.
func (t *tab) settle(ctx context.Context) {
	release(ctx) // Its reply comes after the events that the input caused.
	_ = t.await(ctx, func(l *loading) bool { return !l.busy })
	t.update(func(l *loading) { l.busy = false })
}

// Click waits for an element and clicks its middle.
func (b *Browser) Click(ctx context.Context, selector string, timeout time.Duration) error {
	_, err := use(ctx, b, timeout, func(ctx context.Context, t *tab) (none struct{}, err error) {
		_, at, err := awaitElement(ctx, selector, true)
		if err == nil {
			err = chromedp.Do(ctx, chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, at.X, at.Y), chromedp.MouseClickXY(at.X, at.Y))
		}
		if err == nil {
			t.settle(ctx)
		}
		return none, err
	})
	return err
}

// Typing is text to be typed into an element.
type Typing struct {
	Selector, Text string
	// Clear empties the element first.
	Clear bool
	// Delay is between keys, and Timeout is for the element to appear.
	Delay, Timeout time.Duration
}

// Type waits for an element and presses a key for each character.
func (b *Browser) Type(ctx context.Context, typing Typing) error {
	keys := float64(utf8.RuneCountInString(typing.Text) + 10)
	total := typing.Timeout + time.Duration(min(keys*float64(typing.Delay+keyAllowance), float64(24*time.Hour)))
	_, err := use(ctx, b, total, func(ctx context.Context, t *tab) (none struct{}, err error) {
		waiting, cancel := context.WithTimeout(ctx, typing.Timeout)
		defer cancel()
		element, _, err := awaitElement(waiting, typing.Selector, false)
		if err == nil {
			err = callOn(ctx, element, focus, new(bool))
		}
		if err == nil && typing.Clear {
			if err = callOn(ctx, element, selectAll, new(bool)); err == nil {
				err = chromedp.Do(ctx, chromedp.KeyEvent(kb.Delete))
			}
		}
		if err == nil {
			err = press(ctx, typing.Text, typing.Delay)
		}
		if err == nil {
			t.settle(ctx)
		}
		return none, err
	})
	return err
}

func press(ctx context.Context, text string, delay time.Duration) (err error) {
	for _, character := range strings.ReplaceAll(text, "\r\n", "\n") {
		if character < utf8.RuneSelf {
			err = chromedp.Do(ctx, chromedp.KeyEvent(string(character)))
		} else { // The keyboard has no key for it.
			_, err = chromedp.Call(ctx, input.InsertText, input.InsertTextParams{Text: string(character)})
		}
		if err = cmp.Or(err, pause(ctx, delay)); err != nil {
			return err
		}
	}
	return nil
}
