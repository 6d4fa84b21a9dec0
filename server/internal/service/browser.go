package service

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/browser"
)

// milliseconds returns usual for a time that is not above zero.
func milliseconds(asked int32, usual time.Duration) time.Duration {
	return cmp.Or(time.Duration(max(asked, 0))*time.Millisecond, usual)
}

// BrowserNavigate opens a URL.
func (s *Service) BrowserNavigate(ctx context.Context, in *abxv1.BrowserNavigateRequest) (*abxv1.BrowserNavigateResponse, error) {
	if err := admission.From(ctx).URL(ctx, in.GetUrl()); err != nil {
		return nil, err
	}
	document, err := s.browser.Navigate(ctx, in.GetUrl(), strings.ToLower(cmp.Or(in.GetWaitUntil(), "networkidle")), milliseconds(in.GetTimeout(), browser.UsualTimeout))
	return &abxv1.BrowserNavigateResponse{Url: text(document.URL), Title: text(document.Title), Status: int32(document.Status)}, err
}

// BrowserScreenshot takes a picture.
func (s *Service) BrowserScreenshot(ctx context.Context, in *abxv1.BrowserScreenshotRequest) (*abxv1.BrowserScreenshotResponse, error) {
	picture, err := s.browser.Screenshot(ctx, in.GetSelector(), in.FullPage == nil || in.GetFullPage(), strings.EqualFold(in.GetFormat(), "jpeg"))
	return &abxv1.BrowserScreenshotResponse{Image: picture.Data, Width: picture.Width, Height: picture.Height}, err
}

// BrowserContent returns the page.
func (s *Service) BrowserContent(ctx context.Context, in *abxv1.BrowserContentRequest) (*abxv1.BrowserContentResponse, error) {
	document, err := s.browser.Content(ctx, strings.EqualFold(in.GetType(), "text"))
	return &abxv1.BrowserContentResponse{Content: text(document.Content), Url: text(document.URL), Title: text(document.Title)}, err
}

// BrowserClick clicks an element.
func (s *Service) BrowserClick(ctx context.Context, in *abxv1.BrowserClickRequest) (*abxv1.BrowserClickResponse, error) {
	err := s.browser.Click(ctx, in.GetSelector(), milliseconds(in.GetTimeout(), 5*time.Second))
	return &abxv1.BrowserClickResponse{Clicked: true, Selector: in.GetSelector()}, err
}

// BrowserType types into an element.
func (s *Service) BrowserType(ctx context.Context, in *abxv1.BrowserTypeRequest) (*abxv1.BrowserTypeResponse, error) {
	typing := browser.Typing{Selector: in.GetSelector(), Text: in.GetText(), Clear: in.GetClear(), Timeout: milliseconds(in.GetTimeout(), browser.UsualTimeout)}
	if in.Delay == nil || in.GetDelay() != 0 {
		typing.Delay = milliseconds(in.GetDelay(), 50*time.Millisecond)
	}
	return &abxv1.BrowserTypeResponse{Typed: true, Selector: in.GetSelector(), Text: in.GetText()}, s.browser.Type(ctx, typing)
}

// BrowserEvaluate runs a script.
func (s *Service) BrowserEvaluate(ctx context.Context, in *abxv1.BrowserEvaluateRequest) (*abxv1.BrowserEvaluateResponse, error) {
	result, err := s.browser.Evaluate(ctx, in.GetScript(), milliseconds(in.GetTimeout(), 10*time.Second))
	return &abxv1.BrowserEvaluateResponse{ResultJson: cmp.Or(text(string(result)), "null")}, err
}

// BrowserPDF prints the page.
func (s *Service) BrowserPDF(ctx context.Context, in *abxv1.BrowserPdfRequest) (*abxv1.BrowserPdfResponse, error) {
	pdf, pages, err := s.browser.PDF(ctx, cmp.Or(in.GetFormat(), "A4"), in.GetLandscape())
	return &abxv1.BrowserPdfResponse{Pdf: pdf, Pages: int32(pages)}, err
}

// BrowserConsole empties the console's buffer.
func (s *Service) BrowserConsole(context.Context, *abxv1.BrowserConsoleRequest) (*abxv1.BrowserConsoleResponse, error) {
	reply := &abxv1.BrowserConsoleResponse{}
	for _, message := range s.browser.Console() {
		reply.Logs = append(reply.Logs, &abxv1.ConsoleMessage{Type: message.Type, Text: text(message.Text), Timestamp: unixSeconds(message.Time)})
	}
	return reply, nil
}
