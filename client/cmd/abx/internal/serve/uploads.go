package serve

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/builder"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

// The SDKs put a build's files to a URL that they are given, and send no key with them.

const (
	uploadPath = "/template-files"
	uploadFor  = time.Hour
)

func (s *Service) uploadSignature(query url.Values) string {
	return proof(s.uploadSecret, fmt.Sprintf("%q", []string{query.Get("team"), query.Get("key"), query.Get("hash"), query.Get("expires")}))
}

func (s *Service) uploadLink(r *request, _ store.Template) error {
	hash := r.PathValue("hash")
	if !builder.IsHash(hash) {
		return contract.ErrInvalidArgument.Errorf("a hash is up to 128 letters and digits")
	}
	id, err := s.Store.FindUpload(r.Context(), r.team.ID, hash)
	if err != nil {
		return err
	}
	query := url.Values{"team": {r.team.ID}, "key": {r.keyID}, "hash": {hash}, "expires": {strconv.FormatInt(time.Now().Add(uploadFor).Unix(), 10)}}
	query.Set(signatureParameter, s.uploadSignature(query))
	link := url.URL{Scheme: "http", Host: r.Host, Path: uploadPath, RawQuery: query.Encode()}
	if r.TLS != nil || strings.HasPrefix(r.Header.Get("X-Forwarded-Proto"), "https") {
		link.Scheme = "https"
	}
	return r.reply(http.StatusCreated, struct {
		Present bool   `json:"present"`
		URL     string `json:"url"`
	}{id != "", link.String()})
}

func (s *Service) upload(w http.ResponseWriter, r *http.Request) {
	if err := s.receiveUpload(w, r); err != nil {
		s.fail(w, statusOf(err), err, "")
		return
	}
	w.WriteHeader(http.StatusOK)
}

func (s *Service) receiveUpload(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	refusal := contract.ErrUnauthorized.Errorf("the upload's URL is wrong or has expired, or its key was revoked").Suggest("Start the build again.")
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64)
	if !sameSecret(query.Get(signatureParameter), s.uploadSignature(query)) || time.Now().Unix() > expires {
		return refusal
	}
	if keyID := query.Get("key"); keyID != "" {
		if life, err := s.keys.lifeOf(r.Context(), keyID); life == nil {
			return cmp.Or(err, error(refusal))
		}
	} else if !s.keys.isConfigured(query.Get("team")) {
		return refusal
	}
	size := r.ContentLength
	if size > store.MaxUploadBytes {
		return contract.ErrInvalidArgument.Errorf("the files of one step may have %d MiB", store.MaxUploadBytes>>20).Suggest("Copy them in several steps.")
	} else if size < 0 {
		size = store.MaxUploadBytes
	}
	return s.Store.Upload(r.Context(), query.Get("team"), query.Get("hash"), size, impatientReader{http.MaxBytesReader(w, r.Body, size), http.NewResponseController(w)})
}

// impatientReader fails when a body stalls.
type impatientReader struct {
	body       io.Reader
	controller *http.ResponseController
}

func (r impatientReader) Read(p []byte) (int, error) {
	_ = r.controller.SetReadDeadline(time.Now().Add(bodyTimeout)) // every connection of ours has deadlines
	return r.body.Read(p)
}
