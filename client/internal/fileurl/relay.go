package fileurl

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"mime"
	"net"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

const headerTimeout = 20 * time.Second

// Files reads and writes a sandbox's files.
type Files struct {
	Open  func(ctx context.Context, path string) (io.ReadCloser, error)
	Write func(ctx context.Context, path string, content io.Reader) error
}

type relay struct {
	Signer
	files Files
}

// Relay serves files on this machine's loopback until ctx ends, and returns the signer of its URLs.
func Relay(ctx context.Context, files Files) (Signer, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return Signer{}, contract.ErrNetwork.Errorf("%w", err)
	}
	r := relay{Signer{Base: "http://" + listener.Addr().String(), Secret: rand.Text()}, files}
	server := &http.Server{Handler: r, ReadHeaderTimeout: headerTimeout, IdleTimeout: headerTimeout}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() { _ = server.Serve(listener) }() // it fails only by ending
	return r.Signer, nil
}

func (r relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	// The signature is the only credential, so any page that has the URL may use it.
	for _, name := range []string{"Origin", "Headers", "Methods"} {
		w.Header().Set("Access-Control-Allow-"+name, "*")
	}
	operation, known := map[string]Operation{http.MethodGet: Read, http.MethodHead: Read, http.MethodPost: Write}[request.Method]
	query := request.URL.Query()
	until, _ := strconv.ParseInt(query.Get(expirationParameter), 10, 64) // 0 has expired
	var err error
	switch {
	case request.Method == http.MethodOptions:
		w.WriteHeader(http.StatusNoContent)
	case !known || request.URL.Path != wire.FilesPath:
		err = contract.ErrRouteNotFound.Errorf("download with GET, and upload with POST")
	case subtle.ConstantTimeCompare([]byte(query.Get(signatureParameter)), []byte(r.signature(operation, query))) != 1:
		err = contract.ErrUnauthorized.Errorf("invalid signature")
	case until < time.Now().Unix():
		err = contract.ErrUnauthorized.Errorf("signature is already expired")
	case operation == Read:
		err = r.download(w, request, query.Get(pathParameter))
	default:
		err = r.upload(request, query.Get(pathParameter))
	}
	if err == nil {
		return
	}
	coded := contract.AsError(err)
	status := cmp.Or(coded.Status, http.StatusBadGateway)
	if errors.Is(err, fs.ErrNotExist) {
		status = http.StatusNotFound
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct { // or the caller has gone
		Code    int    `json:"code"`
		Message string `json:"message"`
	}{status, coded.Message})
}

func (r relay) download(w http.ResponseWriter, request *http.Request, name string) error {
	content, err := r.files.Open(request.Context(), name)
	if err != nil {
		return err
	}
	defer content.Close()
	// A browser must not run a page that the sandbox wrote as one of this machine's.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	if request.Method == http.MethodHead {
		return nil
	}
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler) // so that half a file does not pass for a whole one
	}
	return nil
}

// upload takes the part "file" of a form, or else the whole body.
func (r relay) upload(request *http.Request, name string) error {
	form, err := request.MultipartReader()
	if errors.Is(err, http.ErrNotMultipart) {
		return r.files.Write(request.Context(), name, request.Body)
	}
	for err == nil {
		part, partErr := form.NextPart()
		if err = partErr; err == nil && part.FormName() == "file" {
			return r.files.Write(request.Context(), name, part)
		}
	}
	return contract.ErrInvalidArgument.Errorf("the form has no part named file: %v", err)
}
