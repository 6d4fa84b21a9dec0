package serverclient

import (
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
)

const maxEncodingLayers = 7

// binding is a base URL that no request may leave. Its errors never quote the
// query or the user info, which may be credentials.
type binding struct {
	origin string // scheme and host
	prefix string // as it was written, less trailing slashes
	query  string // as it was written
	keys   map[string]bool
}

func (b *binding) String() string { return b.origin + b.prefix }

func badURL(format string, args ...any) error {
	return contract.ErrInvalidArgument.Errorf("the base URL "+format, args...)
}

func parseBinding(raw string) (*binding, error) {
	scheme, rest, _ := strings.Cut(raw, "://")
	if scheme = strings.ToLower(scheme); scheme != "http" && scheme != "https" {
		return nil, badURL("must start with http:// or https://")
	}
	if strings.ContainsFunc(raw, isControl) || strings.Contains(raw, `\`) {
		return nil, badURL("holds a control character or a backslash")
	}
	rest, fragment, _ := strings.Cut(rest, "#")
	if fragment != "" {
		return nil, badURL("has a fragment")
	}
	rest, query, _ := strings.Cut(rest, "?")
	host, path, _ := strings.Cut(rest, "/")
	if strings.Contains(host, "@") {
		return nil, badURL("has a user name or password")
	}
	b := &binding{origin: scheme + "://" + host, prefix: strings.TrimRight("/"+escapeRaw(path, unsafeInPath), "/"), keys: map[string]bool{}}
	if parsed, err := url.Parse(b.origin); err != nil || parsed.Hostname() == "" {
		return nil, badURL("has no valid host")
	}
	for segment := range strings.SplitSeq(path, "/") {
		if !safeSegment(segment) {
			return nil, badURL("has the path segment %q, which is badly encoded or could leave the prefix", segment)
		}
	}
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		encoded, _, _ := strings.Cut(pair, "=")
		key, ok := fullyDecode(strings.ReplaceAll(encoded, "+", " "))
		if !ok || b.keys[key] {
			return nil, badURL("has a query key that is badly encoded or repeated")
		}
		b.keys[key] = true
	}
	b.query = escapeRaw(query, " ")
	return b, nil
}

// resolve returns the URL of an operation.
func (b *binding) resolve(path string, parameters url.Values) (*url.URL, error) {
	segments, rooted := strings.CutPrefix(path, "/")
	if !rooted || strings.ContainsAny(path, `?#\`) {
		return nil, contract.ErrInvalidArgument.Errorf("%q is not the path of an operation", path)
	}
	for segment := range strings.SplitSeq(segments, "/") {
		if segment == "" || !safeSegment(segment) {
			return nil, contract.ErrInvalidArgument.Errorf("the path %q has a segment that is empty or could leave the base URL", path)
		}
	}
	taken := maps.Clone(b.keys)
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		key, ok := fullyDecode(name)
		if !ok || taken[key] || len(parameters[name]) > 1 {
			return nil, contract.ErrInvalidArgument.Errorf("the parameter %q is malformed, repeated or a key of the base URL", name)
		}
		taken[key] = true
	}
	target, err := url.Parse(b.String() + escapeRaw(path, unsafeInPath))
	if err != nil {
		return nil, contract.ErrInvalidArgument.Errorf("%q is not the path of an operation", path)
	}
	if target.RawQuery = b.query; len(parameters) > 0 && b.query != "" {
		target.RawQuery += "&"
	}
	target.RawQuery += parameters.Encode()
	return target, nil
}

func safeSegment(segment string) bool {
	decoded, ok := fullyDecode(segment)
	return ok && decoded != "." && decoded != ".." && !strings.ContainsAny(decoded, `/\`)
}

// fullyDecode decodes as often as a chain of proxies might.
func fullyDecode(text string) (string, bool) {
	for range maxEncodingLayers + 1 {
		if strings.ContainsFunc(text, isControl) || !utf8.ValidString(text) {
			break
		}
		decoded, err := url.PathUnescape(text)
		if err != nil || decoded == text {
			return text, err == nil
		}
		text = decoded
	}
	return "", false
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// unsafeInPath are the characters that would make net/url encode a path anew.
const unsafeInPath = " \"<>^`{|}"

// escapeRaw escapes the given characters and all that are not ASCII, and leaves
// existing escapes as they are.
func escapeRaw(text, unsafe string) string {
	const hex = "0123456789ABCDEF"
	var escaped strings.Builder
	for _, c := range []byte(text) {
		if c < utf8.RuneSelf && strings.IndexByte(unsafe, c) < 0 {
			escaped.WriteByte(c)
		} else {
			escaped.Write([]byte{'%', hex[c>>4], hex[c&15]})
		}
	}
	return escaped.String()
}
