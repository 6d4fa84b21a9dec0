package serverclient

import (
	"net/http"
	"slices"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// reservedHeaders could send a request elsewhere, or change how it is framed.
var reservedHeaders = []string{
	"host", "forwarded", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-port", "x-original-url", "x-rewrite-url",
	"connection", "transfer-encoding", "content-length", "proxy-authorization",
}

// buildHeader returns what every request carries. Its errors quote no value.
func buildHeader(options Options) (http.Header, error) {
	header := http.Header{}
	for _, group := range []map[string]string{options.Headers, options.GatewayHeaders} {
		for name, value := range group {
			switch {
			case name == "" || strings.ContainsFunc(name, notInHeaderName) || slices.Contains(reservedHeaders, strings.ReplaceAll(strings.ToLower(name), "_", "-")):
				return nil, contract.ErrInvalidArgument.Errorf("the header %q cannot be set", name)
			case strings.ContainsFunc(value, isControl):
				return nil, contract.ErrInvalidArgument.Errorf("the value of the header %s holds a control character", name)
			case header.Values(name) != nil:
				return nil, contract.ErrInvalidArgument.Errorf("the header %s is given twice", name)
			}
			header.Set(name, value)
		}
	}
	// A token that was read from a file often has its line ending.
	token := strings.TrimSpace(options.Token)
	switch {
	case token == "":
		return header, nil
	case strings.ContainsFunc(token, isControl):
		return nil, contract.ErrInvalidArgument.Errorf("the token holds a control character")
	case header.Values("Authorization") != nil:
		return nil, contract.ErrInvalidArgument.Errorf("both a token and an Authorization header are given")
	}
	header.Set("Authorization", "Bearer "+token)
	if header.Values("X-Access-Token") == nil {
		header.Set("X-Access-Token", token)
	}
	return header, nil
}

func notInHeaderName(r rune) bool {
	return r <= ' ' || r >= 0x7f || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}
