package serverclient

import (
	"errors"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
)

const gateway = "https://gw.example"

var acceptedBases = map[string]string{
	"http://127.0.0.1:9000":       "http://127.0.0.1:9000",
	"HTTPS://gw.example//#":       gateway,
	"http://[::1]:9000?a=b":       "http://[::1]:9000",
	gateway + "/box/7/?sig=a%2fb": gateway + "/box/7",
	gateway + "/box/v1..2":        gateway + "/box/v1..2",
	gateway + "/a//b%41 é":        gateway + "/a//b%41%20%C3%A9",
	gateway + "/box?sig=%0A%zz":   gateway + "/box",
	gateway + "/box?k=1&K=2":      gateway + "/box",
	gateway + "/%25252525252541":  gateway + "/%25252525252541",
}

var refusedBases = []string{
	"", "ws://gw.example/box", "gw.example/box", "https://", "https://:80", "https://gw.example:port", "https://ann:secret@gw.example/box",
	gateway + "/box#top", gateway + "/box/../8", gateway + "/box/%2E./8", gateway + "/box/%252e%252e", gateway + "/.",
	gateway + "/box%2F8", gateway + "/box%255c8", gateway + `/box\8`, gateway + "/box%250d", gateway + "/box?sig=secret\t",
	gateway + "/box%2", gateway + "/50%25", gateway + "/%ff", gateway + "/%2525252525252541",
	gateway + "/box?k=secret&k=2", gateway + "/box?k=1&%256b=secret", gateway + "/box?a+b&a%20b", gateway + "/box?%zz=secret",
}

func TestBaseURLs(t *testing.T) {
	for raw, want := range acceptedBases {
		if b, err := parseBinding(raw); err != nil || b.String() != want {
			t.Errorf("%q gave %v, %v", raw, b, err)
		}
	}
	for _, raw := range refusedBases {
		if _, err := parseBinding(raw); !errors.Is(err, contract.ErrInvalidArgument) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", raw, err)
		}
	}
}

func TestOperationURLs(t *testing.T) {
	b, err := parseBinding(gateway + "/box/7/?sig=a%2fb&on")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		path       string
		parameters url.Values
		want       string
	}{
		{"/health", nil, "/box/7/health?sig=a%2fb&on"},
		{"/files/stat", url.Values{"path": {"../a b"}}, "/box/7/files/stat?sig=a%2fb&on&path=..%2Fa+b"},
		{"/env", url.Values{"sig": {"x"}}, ""},
		{"/env", url.Values{"%73ig": {"x"}}, ""},
		{"/env", url.Values{"a": {"x"}, "%61": {"x"}}, ""},
		{"health", nil, ""}, {"//health", nil, ""}, {"/health/", nil, ""}, {"/health?x=1", nil, ""},
		{"/../8/health", nil, ""}, {"/commands/a%2Fb", nil, ""}, {"/commands/..", nil, ""},
	} {
		target, err := b.resolve(c.path, c.parameters)
		if c.want == "" && !errors.Is(err, contract.ErrInvalidArgument) || c.want != "" && (err != nil || target.String() != gateway+c.want) {
			t.Errorf("%s with %v gave %v, %v", c.path, c.parameters, target, err)
		}
	}
}

// However often a proxy decodes a request, it stays below the prefix and keeps the query.
func FuzzBinding(f *testing.F) {
	for raw := range acceptedBases {
		f.Add(raw, "hello", "path")
	}
	for _, raw := range refusedBases {
		f.Add(raw, "%2e%2e", "%73ig")
	}
	f.Fuzz(func(t *testing.T, raw, name, key string) {
		b, err := parseBinding(raw)
		if err != nil {
			return
		}
		target, err := b.resolve("/commands/"+url.PathEscape(name), url.Values{key: {name}})
		if err != nil {
			return
		}
		sent, query, _ := strings.Cut(target.RequestURI(), "?")
		if !strings.HasPrefix(sent, b.prefix+"/commands/") || !strings.HasPrefix(query, b.query) || strings.ContainsAny(sent+query, " #\r\n") || target.User != nil {
			t.Fatalf("%q and %q gave %s", raw, name, target)
		}
		for prefix := b.prefix; ; {
			if path.Dir(path.Clean(sent)) != path.Clean(prefix+"/commands") || strings.Contains(sent, `\`) {
				t.Fatalf("%q and %q lead to %q", raw, name, sent)
			}
			decoded, err := url.PathUnescape(sent)
			if err != nil || decoded == sent {
				return
			}
			sent = decoded
			prefix, _ = url.PathUnescape(prefix)
		}
	})
}
