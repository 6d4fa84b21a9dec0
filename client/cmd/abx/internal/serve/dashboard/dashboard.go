// Package dashboard is the web interface of `abx serve`. It only hands out files: in the browser
// they call the service's public API with the user's key, as any other client does.
//
// The source is in ui. `make dashboard` turns it into the files in built, which are committed so
// that building abx needs only Go.
package dashboard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"
)

const root = "/dashboard/"

//go:embed built
var built embed.FS

// contentTypes are spelled out, since package mime takes them from the machine's own tables.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8",
	".txt": "text/plain; charset=utf-8", ".svg": "image/svg+xml",
}

var protections = map[string]string{
	// Trusted Types with no policy make the browser refuse every way of turning a string into markup.
	// Inline styles are allowed because xterm.js sets colours with them.
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' blob:; connect-src 'self'; " +
		"worker-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	// A sandbox's page may be on a subdomain. These deny it a handle on the window, and a share of its process.
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Origin-Agent-Cluster":         "?1",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
}

// Mount adds the dashboard to mux. A browser that asks for / is sent to it, and any other caller to elsewhere.
func Mount(mux *http.ServeMux, elsewhere http.Handler) {
	mux.Handle("GET "+root, gzhttp.GzipHandler(http.HandlerFunc(serveFile)))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Accept"), "text/html") {
			http.Redirect(w, r, root, http.StatusFound)
			return
		}
		elsewhere.ServeHTTP(w, r)
	})
}

func serveFile(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(strings.TrimPrefix(r.URL.Path, root), "index.html")
	content, err := built.ReadFile("built/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	for field, value := range protections {
		header.Set(field, value)
	}
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Cache-Control", "no-cache")
	header.Set("Etag", fmt.Sprintf(`W/"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}
