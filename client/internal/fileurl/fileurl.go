// Package fileurl makes URLs that read or write one file of a sandbox until they expire, and
// serves them for a sandbox that has no address of its own.
package fileurl

import (
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"strconv"
	"time"

	"github.com/agent-sandbox-go/abx/contract/wire"
)

// Operation is what a URL allows.
type Operation string

// The operations, as E2B's signature spells them.
const (
	Read  Operation = "read"
	Write Operation = "write"
)

const (
	pathParameter       = "path"
	userParameter       = "username"
	signatureParameter  = "signature"
	expirationParameter = "signature_expiration"
)

// Signer makes the URLs that one address accepts.
type Signer struct {
	// Base is the address, without a trailing slash.
	Base string
	// Secret is what the address checks signatures with. It is not in the URLs.
	Secret string
	// User, unless empty, reads or owns the file.
	User string
}

// URL returns one that works until the end of the second that holds until.
func (s Signer) URL(operation Operation, path string, until time.Time) string {
	query := url.Values{pathParameter: {path}, expirationParameter: {strconv.FormatInt(until.Unix(), 10)}}
	if s.User != "" {
		query.Set(userParameter, s.User)
	}
	query.Set(signatureParameter, s.signature(operation, query))
	return s.Base + wire.FilesPath + "?" + query.Encode()
}

func (s Signer) signature(operation Operation, query url.Values) string {
	digest := sha256.Sum256([]byte(query.Get(pathParameter) + ":" + string(operation) + ":" + s.User + ":" + s.Secret + ":" + query.Get(expirationParameter)))
	return "v1_" + base64.RawStdEncoding.EncodeToString(digest[:])
}
