package agent

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/server/internal/engine/agent/shape"
	"github.com/agent-sandbox-go/abx/server/internal/publicnet"
)

const maxURL = 2048

// checkURL parses an http or https URL. Its errors never quote the URL, which may hold a secret.
func checkURL(param, raw string) (*url.URL, error) {
	parsed, err := url.Parse(raw)
	if err != nil || len(raw) > maxURL || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" || strings.Contains(raw, " ") {
		return nil, shape.Invalid(param, "must be an http or https URL of up to %d bytes", maxURL)
	}
	if parsed.User != nil || strings.ContainsAny(raw, "?#") {
		return nil, shape.Invalid(param, "must have no user name, query or fragment")
	}
	if port, err := strconv.ParseUint(parsed.Port(), 10, 16); parsed.Port() != "" && (err != nil || port == 0) {
		return nil, shape.Invalid(param, "must have a port from 1 to 65535")
	}
	return parsed, nil
}

// checkPublicURL is for an address that is sent a secret, or that the server itself calls.
func (e *Engine) checkPublicURL(param, raw string, allowHTTP bool) error {
	parsed, err := checkURL(param, raw)
	if err != nil {
		return err
	}
	if !publicnet.MayBePublic(parsed.Hostname()) && !e.settings.allowPrivate {
		return shape.Invalid(param, "must name a public host, unless the server has %sALLOW_PRIVATE_URLS=1", settingPrefix)
	}
	if parsed.Scheme != "https" && !allowHTTP {
		return shape.Invalid(param, "must be https")
	}
	return nil
}

// origin returns the scheme, host and port of a URL that was checked.
func origin(raw string) string {
	parsed, _ := url.Parse(raw)
	port := parsed.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443"}[parsed.Scheme]
	}
	return parsed.Scheme + " " + strings.ToLower(parsed.Hostname()) + " " + port
}
