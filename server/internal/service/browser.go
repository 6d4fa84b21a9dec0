package service

import (
	"context"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
)

// BrowserNavigate refuses.
func (s *Service) BrowserNavigate(context.Context, *abxv1.BrowserNavigateRequest) (*abxv1.BrowserNavigateResponse, error) {
	return nil, contract.ErrBrowserUnavailable.Errorf("this build has no browser engine")
}

// BrowserScreenshot refuses.
func (s *Service) BrowserScreenshot(context.Context, *abxv1.BrowserScreenshotRequest) (*abxv1.BrowserScreenshotResponse, error) {
	return nil, contract.ErrBrowserUnavailable.Errorf("this build has no browser engine")
}

// BrowserContent refuses.
func (s *Service) BrowserContent(context.Context, *abxv1.BrowserContentRequest) (*abxv1.BrowserContentResponse, error) {
	return nil, contract.ErrBrowserUnavailable.Errorf("this build has no browser engine")
}

// BrowserClick refuses.
func (s *Service) BrowserClick(context.Context, *abxv1.BrowserClickRequest) (*abxv1.BrowserClickResponse, error) {
	return nil, contract.ErrBrowserUnavailable.Errorf("this build has no browser engine")
}

// BrowserType refuses.
func (s *Service) BrowserType(context.Context, *abxv1.BrowserTypeRequest) (*abxv1.BrowserTypeResponse, error) {
	return nil, contract.ErrBrowserUnavailable.Errorf("this build has no browser engine")
}

// BrowserEvaluate refuses.
func (s *Service) BrowserEvaluate(context.Context, *abxv1.BrowserEvaluateRequest) (*abxv1.BrowserEvaluateResponse, error) {
	return nil, contract.ErrBrowserUnavailable.Errorf("this build has no browser engine")
}

// BrowserPDF refuses.
func (s *Service) BrowserPDF(context.Context, *abxv1.BrowserPdfRequest) (*abxv1.BrowserPdfResponse, error) {
	return nil, contract.ErrBrowserUnavailable.Errorf("this build has no browser engine")
}

// BrowserConsole refuses.
func (s *Service) BrowserConsole(context.Context, *abxv1.BrowserConsoleRequest) (*abxv1.BrowserConsoleResponse, error) {
	return nil, contract.ErrBrowserUnavailable.Errorf("this build has no browser engine")
}
