package policy

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/agent-sandbox-go/abx/contract"
)

// Identity is who a caller is.
type Identity struct {
	ID     string
	Scopes []string // sorted
}

// Has reports whether the identity meets a required scope.
func (i Identity) Has(scope string) bool {
	namespace, _, _ := strings.Cut(scope, ":")
	return scope == "core:read" || slices.ContainsFunc(i.Scopes, func(held string) bool {
		return held == "*" || held == scope || held == namespace+":*"
	})
}

// Missing returns the first of the scopes that the identity lacks, or "".
func (i Identity) Missing(scopes []string) string {
	for _, scope := range scopes {
		if !i.Has(scope) {
			return scope
		}
	}
	return ""
}

type token struct {
	identity Identity
	digest   []byte // nil matches nothing
	secret   string // empty if the policy has only the digest
}

const (
	anonymousID = "anonymous"
	ownerID     = "sandbox"
	serverID    = "server"
	legacyID    = "legacy"
)

func digestOf(secret string) []byte {
	digest := sha256.Sum256([]byte(secret))
	return digest[:]
}

func newIdentity(id string, scopes []string) Identity {
	return Identity{id, union([]string{}, scopes)}
}

// setTokens also writes options.Token's entry into b, since that counts as part of the document.
func (p *Policy) setTokens(b *body, options Options) error {
	var a auth
	if b.Auth != nil {
		a = *b.Auth
	}
	everything := []string{"*"}
	p.allowAnonymous, p.anonymous = a.AllowAnonymous, newIdentity(anonymousID, everything)
	if a.AnonymousScopes != nil {
		p.anonymous = newIdentity(p.anonymous.ID, a.AnonymousScopes)
	}
	if options.OwnerToken != "" {
		p.renewed = new(atomic.Pointer[[]token])
		p.tokens = append(p.tokens, token{newIdentity(ownerID, everything), digestOf(options.OwnerToken), options.OwnerToken})
	}
	for _, entry := range a.Tokens {
		t := token{identity: newIdentity(entry.ID, entry.Scopes)}
		if entry.Env == "" {
			t.digest, _ = hex.DecodeString(entry.SHA256)
		} else if p.SecretVariables = append(p.SecretVariables, entry.Env); options.Getenv != nil {
			if secret := strings.TrimSpace(options.Getenv(entry.Env)); secret != "" {
				t.digest, t.secret = digestOf(secret), secret
			} else if options.OwnerToken == "" {
				return contract.ErrPolicyInvalid.Errorf("policy: auth.tokens: the token %q comes from %s, which is empty", entry.ID, entry.Env).
					Suggest("Set that variable for the server, or remove the token from the policy.")
			}
		}
		p.tokens = append(p.tokens, t)
	}
	if secret := strings.TrimSpace(options.Token); secret != "" && a.LegacyScopes != nil {
		p.tokens = append(p.tokens, token{newIdentity(legacyID, a.LegacyScopes), digestOf(secret), secret})
	} else if secret != "" && len(a.Tokens) == 0 {
		p.tokens = append(p.tokens, token{newIdentity(serverID, everything), digestOf(secret), secret})
		a.Tokens = []tokenEntry{{ID: serverID, Scopes: everything}}
		b.Auth = &a
	}
	if a.LegacyScopes != nil && len(p.tokens) == 0 && a.AnonymousScopes == nil {
		// A server without tokens admits everyone, who must not get more than the token would have.
		p.anonymous = newIdentity(anonymousID, a.LegacyScopes)
	}
	return nil
}

// ReplaceOwnerToken puts a new secret in the place of [Options.OwnerToken], as a copy of a running
// sandbox must. It is safe to call while others authenticate, and does nothing without such a token.
func (p *Policy) ReplaceOwnerToken(secret string) {
	if p.renewed == nil {
		return
	}
	tokens := slices.Clone(p.tokens)
	tokens[0].digest, tokens[0].secret = digestOf(secret), secret
	p.renewed.Store(&tokens)
}

func (p *Policy) currentTokens() []token {
	if p.renewed == nil || p.renewed.Load() == nil {
		return p.tokens
	}
	return *p.renewed.Load()
}

// HasTokens reports whether any token is configured.
func (p *Policy) HasTokens() bool { return len(p.tokens) > 0 }

// AdmitsOthers reports whether anyone can call who lacks [Options.OwnerToken].
func (p *Policy) AdmitsOthers() bool {
	isOthers := func(t token) bool { return t.identity.ID != ownerID }
	return p.allowAnonymous || len(p.tokens) != 1 || slices.ContainsFunc(p.tokens, isOthers)
}

// Authenticate returns the identity of the first presented secret that is a
// configured token, or the anonymous one where the policy admits that.
func (p *Policy) Authenticate(presented ...string) (Identity, error) {
	if !p.HasTokens() || len(presented) == 0 && p.allowAnonymous {
		return p.anonymous, nil
	}
	for _, secret := range presented {
		digest := digestOf(secret)
		for _, t := range p.currentTokens() {
			if subtle.ConstantTimeCompare(digest, t.digest) == 1 {
				return t.identity, nil
			}
		}
	}
	return Identity{}, contract.ErrUnauthorized.Errorf("unauthorized")
}

// Signer returns the identity of the first token that signed accepts. A token
// that the policy knows only by its digest cannot sign.
func (p *Policy) Signer(signed func(token string) bool) (Identity, bool) {
	for _, t := range p.currentTokens() {
		if t.secret != "" && signed(t.secret) {
			return t.identity, true
		}
	}
	return Identity{}, false
}
