package envd

import (
	"cmp"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/engine/account"
)

// expand makes a path absolute. A relative one starts at the work directory, or
// for anyone but the default user at their home.
func (c *caller) expand(call *admission.Call, raw string) (string, error) {
	if filepath.IsAbs(raw) {
		return filepath.Clean(raw), nil
	}
	start := call.StartDir()
	home := c.face.Processes.Env().Home(c.who)
	switch {
	case raw == "~" || strings.HasPrefix(raw, "~/"):
		start, raw = home, raw[1:]
	case strings.HasPrefix(raw, "~"):
		return "", contract.ErrInvalidPath.Errorf("cannot expand %q: ~ stands only for the caller's own home", raw).
			Suggest("Give the path in full, or begin it with ./ if ~ is part of a name.")
	case raw != "" && c.user != "" && c.user != cmp.Or(c.face.DefaultUser, account.Own().Name):
		start = home
	}
	return filepath.Join(start, raw), nil
}

// path is a path as the caller named it, made absolute, and as the guard resolved it.
type path struct{ named, resolved string }

func (c *caller) path(call *admission.Call, op admission.Op, raw string) (p path, err error) {
	if p.named, err = c.expand(call, raw); err == nil {
		p.resolved, err = call.Path(op, p.named)
	}
	return p, err
}

// linkPath is path for a call that acts on a link itself.
func (c *caller) linkPath(call *admission.Call, op admission.Op, raw string) (p path, err error) {
	if p.named, err = c.expand(call, raw); err == nil {
		p.resolved, err = call.LinkPath(op, p.named)
	}
	return p, err
}

// relative returns the name from p of a resolved path below it.
func (p path) relative(resolved string) string {
	return strings.TrimPrefix(resolved[len(p.resolved):], "/")
}

// below returns a resolved path below p, in both forms.
func (p path) below(resolved string) path {
	return path{named: filepath.Join(p.named, p.relative(resolved)), resolved: resolved}
}

// allows applies the deny rules to both forms of a resolved path below p.
func (p path) allows(call *admission.Call) func(string) bool {
	return func(resolved string) bool {
		return call.Allows(resolved) && (p.named == p.resolved || call.Allows(p.below(resolved).named))
	}
}

// text makes a name fit for a protobuf string.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// unlessText returns the value of the raw_ field that goes with text(s).
func unlessText(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

// exact returns the name that a string field and its raw_ field stand for.
func exact(text string, raw []byte) string { return cmp.Or(string(raw), text) }

type pathRequest interface {
	GetPath() string
	GetRawPath() []byte
}

func pathOf(req pathRequest) string { return exact(req.GetPath(), req.GetRawPath()) }
