package browser

import (
	"bytes"
	"context"
	"math"
	"strings"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/agent-sandbox-go/abx/contract"
)

// maxSide bounds a picture, in pixels. An endless page would take all memory.
const maxSide = 16384

// Picture is a screenshot, with the size of its element or else of the viewport.
type Picture struct {
	Data          []byte
	Width, Height int32
}

// Screenshot pictures an element, or if the selector is empty the viewport or the whole page.
func (b *Browser) Screenshot(ctx context.Context, selector string, fullPage, jpeg bool) (Picture, error) {
	return use(ctx, b, UsualTimeout, func(ctx context.Context, _ *tab) (picture Picture, err error) {
		picture = Picture{Width: viewportWidth, Height: viewportHeight}
		params := page.CaptureScreenshotParams{Format: page.CaptureScreenshotFormatPng}
		if jpeg {
			params.Format = page.CaptureScreenshotFormatJpeg
		}
		if selector != "" {
			if params.Clip, err = elementBox(ctx, selector); err != nil {
				return picture, err
			}
			picture.Width, picture.Height = int32(params.Clip.Width), int32(params.Clip.Height)
		} else if fullPage {
			metrics, err := chromedp.Call(ctx, page.GetLayoutMetrics, cdp.Empty{})
			if err != nil {
				return picture, err
			}
			params.Clip = &page.Viewport{Width: metrics.CSSContentSize.Width, Height: metrics.CSSContentSize.Height}
		}
		if clip := params.Clip; clip != nil {
			clip.Width, clip.Height, clip.Scale = min(clip.Width, maxSide), min(clip.Height, maxSide), 1
			params.CaptureBeyondViewport = new(true)
		}
		shot, err := chromedp.Call(ctx, page.CaptureScreenshot, params)
		picture.Data = shot.Data
		return picture, err
	})
}

// elementBox returns where an element is in the document.
func elementBox(ctx context.Context, selector string) (*page.Viewport, error) {
	defer release(ctx)
	element, err := find(ctx, selector)
	if err != nil {
		return nil, err
	}
	box := &page.Viewport{}
	if element != "" {
		err = callOn(ctx, element, `function() {
			this.scrollIntoViewIfNeeded();
			const {x, y, width, height} = this.getBoundingClientRect();
			return {x: x + scrollX, y: y + scrollY, width, height};
		}`, box)
	}
	if box.Width, box.Height = math.Round(box.Width), math.Round(box.Height); err == nil && box.Width*box.Height == 0 {
		err = contract.ErrElementNotFound.Errorf("%q matches nothing that is visible", selector)
	}
	return box, err
}

// papers has each format's width and height in inches.
var papers = map[string][2]float64{
	"letter": {8.5, 11}, "legal": {8.5, 14}, "tabloid": {11, 17}, "ledger": {17, 11},
	"a0": {33.11, 46.81}, "a1": {23.39, 33.11}, "a2": {16.54, 23.39}, "a3": {11.69, 16.54},
	"a4": {8.27, 11.69}, "a5": {5.83, 8.27}, "a6": {4.13, 5.83},
}

// PDF prints the page, and counts the result's pages.
func (b *Browser) PDF(ctx context.Context, format string, landscape bool) (pdf []byte, pages int, err error) {
	paper, known := papers[strings.ToLower(format)]
	if !known {
		return nil, 0, contract.ErrInvalidArgument.Errorf("format must be Letter, Legal, Tabloid, Ledger or one of A0 to A6")
	}
	options := []chromedp.PDFOption{chromedp.PDFPaper(chromedp.PaperSize{Width: paper[0], Height: paper[1]}), chromedp.PDFPrintBackground()}
	if landscape {
		options = append(options, chromedp.PDFLandscape())
	}
	pdf, err = use(ctx, b, UsualTimeout, func(ctx context.Context, _ *tab) ([]byte, error) {
		return chromedp.Run(ctx, chromedp.PrintToPDF(options...))
	})
	return pdf, max(1, bytes.Count(pdf, []byte("/Type /Page"))-bytes.Count(pdf, []byte("/Type /Pages"))), err
}
