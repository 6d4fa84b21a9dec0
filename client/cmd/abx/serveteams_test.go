//go:build linux

package main

import (
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
)

func TestServeKeysAndTeams(t *testing.T) {
	home := ownHome(t)
	key := abx(t, "serve", "keys", "create", "--team", "Red", "--name", "laptop")
	url, _ := startServe(t)
	spare := decode[struct{ ID, Key string }](t, abx(t, "serve", "keys", "create", "--team", "red", "--json"))
	sb := createThrough(t, clientOf(url, key), client.Spec{})
	listing := abx(t, "serve", "keys", "list", "--team", "red")
	contains(t, listing, "laptop", spare.ID, "e2b_..."+key[len(key)-4:])
	for _, file := range orFail(filepath.Glob(home + "/serve/*")) {
		if strings.Contains(fileText(file)+listing, key[4:]) || orFail(os.Stat(file)).Mode().Perm()&0o077 != 0 {
			t.Errorf("%s gives the key away", file)
		}
	}

	contains(t, abx(t, "serve", "teams", "set", "red", "--max-sandboxes", "1"), "red", "default")
	if _, err := clientOf(url, spare.Key).Create(t.Context(), client.Spec{}); !errors.Is(err, client.ErrQuotaExceeded) {
		t.Errorf("past the team's quota: %v", err)
	}

	if got := abxWithInput(t, "\ufeffexport E2B_API_KEY='"+key+"'\r\n", "serve", "keys", "revoke", "-"); got.status != 0 {
		t.Fatalf("%+v", got)
	}
	testbed.Eventually(t, "the sandbox's token is refused", func() bool { return sb.Command(t.Context(), "true").Run() != nil })
	orFail(0, orFail(clientOf(url, spare.Key).Connect(t.Context(), sb.ID())).Command(t.Context(), "true").Run())
	abx(t, "serve", "keys", "revoke", spare.ID)

	for args, words := range map[string]string{
		"keys revoke " + spare.ID: "revoked already", "keys revoke " + key: "standard input", "keys revoke -": "0 keys", "keys create": "team",
		"keys create --team a/b": "letters", "keys list --team rde": "no team", "teams set red --max-sandboxes -1": "negative", "keys list --database=": "malformed",
	} {
		if got := abxWithInput(t, "", strings.Fields("serve "+args)...); got.status == 0 || !strings.Contains(got.stderr, words) || strings.Contains(got.stderr, key) {
			t.Errorf("%s: %+v", args, got)
		}
	}
}

func TestTheStartUpURLIsOneThatTheCertificateIsGoodFor(t *testing.T) {
	for _, c := range []struct{ listen, domain, names, want string }{
		{"[::]:443", "sbx.example.com", "*.sbx.example.com", "https://api.sbx.example.com"},
		{"[::]:8443", "", "abx.example.com", "https://abx.example.com:8443"},
		{"127.0.0.1:3000", "", "abx.example.com localhost", "https://localhost:3000"},
		{"127.0.0.1:3000", "sbx.example.com", "", "https://127.0.0.1:3000"},
	} {
		address := orFail(net.ResolveTCPAddr("tcp", c.listen))
		if got := publicURL(address, c.listen, c.domain, &x509.Certificate{DNSNames: strings.Fields(c.names)}); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
