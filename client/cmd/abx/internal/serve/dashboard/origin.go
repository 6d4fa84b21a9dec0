package dashboard

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
)

// The dashboard keeps a key in the browser's storage for the service's origin. A sandbox that is
// named by host has an origin of its own, but two kinds of request get a sandbox's reply on the
// service's: a signed URL, and one that names the sandbox in headers. Whoever controls a sandbox
// may control its server too, so nothing about those replies is left to it.

// fileHeaders are those that a reply to a signed URL keeps, beside CORS's and our own.
var fileHeaders = []string{
	"Accept-Ranges", "Allow", "Connection", "Content-Disposition", "Content-Encoding", "Content-Length", "Content-Range", "Content-Type",
	"Date", "Etag", "Last-Modified", "Retry-After", "Vary",
}

// GuardSigned wraps the writer of a reply to a signed URL, which a link can lead a browser to.
// The reply can be saved or read as data, and cannot be a page, a script or a redirect.
func GuardSigned(w http.ResponseWriter) http.ResponseWriter {
	return &guard{ResponseWriter: w, amend: func(header http.Header) {
		maps.DeleteFunc(header, func(name string, _ []string) bool {
			return !slices.Contains(fileHeaders, name) && !strings.HasPrefix(name, "Access-Control-") && !strings.HasPrefix(name, "Abx-")
		})
		contentType := "application/octet-stream"
		// Several ranges of a file come as parts, whose boundary is in the type. A comma would begin another type.
		if given := header.Get("Content-Type"); given == "application/json" || strings.HasPrefix(given, "multipart/byteranges; boundary=") && !strings.Contains(given, ",") {
			contentType = given
		}
		header.Set("Content-Type", contentType)
		header.Set("Content-Security-Policy", "sandbox allow-downloads; default-src 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
	}}
}

// GuardRouted wraps the writer of a reply to a request that may name its sandbox in headers. No
// link can set those, so a browser could take the reply for one of the service's only from a cache.
func GuardRouted(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	if r.Header.Get(e2bapi.SandboxHeader) == "" {
		return w
	}
	return &guard{ResponseWriter: w, amend: func(header http.Header) {
		// In front, where a malformed value of the sandbox's cannot swallow it.
		header["Vary"] = append([]string{e2bapi.SandboxHeader + ", " + e2bapi.PortHeader}, header["Vary"]...)
		for _, originWide := range []string{"Alt-Svc", "Clear-Site-Data", "Service-Worker-Allowed"} {
			header.Del(originWide)
		}
	}}
}

// guard amends the headers as they are sent. To set them beforehand would not do, since a reverse
// proxy clears them after each 1xx reply.
type guard struct {
	http.ResponseWriter
	amend func(http.Header)
	sent  bool
}

func (g *guard) WriteHeader(status int) {
	g.amend(g.Header())
	g.sent = status >= http.StatusOK
	g.ResponseWriter.WriteHeader(status)
}

func (g *guard) Write(p []byte) (int, error) {
	if !g.sent {
		g.WriteHeader(http.StatusOK)
	}
	return g.ResponseWriter.Write(p)
}

func (g *guard) Unwrap() http.ResponseWriter { return g.ResponseWriter }
