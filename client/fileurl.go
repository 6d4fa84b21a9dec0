package client

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/fileurl"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// DownloadURL returns an address from which a GET reads one file, without a token, for this long.
//
// On E2B and through `abx serve` it is the service's own, and works from anywhere. For other providers
// it is on this machine's loopback, and lasts at most until Close or Kill.
func (f Files) DownloadURL(ctx context.Context, path string, lifetime time.Duration) (_ string, err error) {
	_, observed := f.sandbox.observe(ctx, "Files.DownloadURL", slog.String("path", path))
	defer observed.end(&err)
	return f.signedURL(fileurl.Read, path, lifetime)
}

// UploadURL is as [Files.DownloadURL], for an address to which a POST writes the file, any number of
// times. The content goes in the part "file" of a multipart form.
func (f Files) UploadURL(ctx context.Context, path string, lifetime time.Duration) (_ string, err error) {
	_, observed := f.sandbox.observe(ctx, "Files.UploadURL", slog.String("path", path))
	defer observed.end(&err)
	return f.signedURL(fileurl.Write, path, lifetime)
}

func (f Files) signedURL(operation fileurl.Operation, path string, lifetime time.Duration) (string, error) {
	s := f.sandbox
	switch {
	case path == "":
		return "", errNoPath()
	case lifetime <= 0:
		return "", contract.ErrInvalidArgument.Errorf("the lifetime %v of a URL is not above zero", lifetime)
	case s.life.Err() != nil:
		return "", transport.ContextError(s.life)
	}
	if err := s.admit(provider.EnvdPort, envd.SignedURLPath); err != nil {
		return "", err
	}
	signer, err := s.urlSigner()
	if err != nil {
		return "", err
	}
	return signer.URL(operation, path, time.Now().Add(lifetime)), nil
}

// newURLSigner uses the sandbox's own address if a signed URL is enough to get there, and else a relay.
func (s *Sandbox) newURLSigner() (fileurl.Signer, error) {
	// Without a token, envd checks no signature, and the URL would never expire.
	if hosted := s.handle.Hosted; hosted != nil && s.handle.Token != "" {
		route := hosted.Port(provider.EnvdPort)
		// `abx serve` finds the sandbox by the signature. Any other gateway needs its id.
		findsSandbox := hosted.Ours || strings.Contains(route.URL, s.handle.Info.ID)
		if findsSandbox && route.Dial == nil && route.Header.Get("X-Access-Token") == "" {
			return fileurl.Signer{Base: route.URL, Secret: s.handle.Token, User: hosted.User}, nil
		}
	}
	write := func(ctx context.Context, path string, content io.Reader) error {
		return s.Files().Write(ctx, path, content)
	}
	return fileurl.Relay(s.life, fileurl.Files{Open: s.Files().Open, Write: write})
}
