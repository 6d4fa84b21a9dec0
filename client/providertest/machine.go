package providertest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/agent-sandbox-go/abx/client"
)

// This file checks the features that make a sandbox an ordinary Linux machine.

func (s *suite) accounts(t *testing.T) {
	sb, err := s.try(t, client.Spec{Accounts: true})
	if errors.Is(err, client.ErrFeatureNotSupported) {
		t.Skipf("refused here, as it must be where there are no ids to give: %v", err)
	}
	check(t, err)
	const first, second = "sudo -u '#4001' ", "sudo -u '#4002' "
	expect(t, "the user under sudo", sh(t, sb, "sudo id -u"), "0")
	sh(t, sb, first+"sh -c 'umask 077; echo mine > /tmp/private'")
	expect(t, "the owner of a file", sh(t, sb, "stat -c %u /tmp/private"), "4001")
	expect(t, "another account reads it", succeeds(t, sb, second+"cat /tmp/private"), false)
	sh(t, sb, "sudo chown 4002 /tmp/private")
	expect(t, "what its new owner reads", sh(t, sb, second+"cat /tmp/private"), "mine")
	expect(t, "another account writes root's files", succeeds(t, sb, first+"touch /etc/passwd"), false)
	expect(t, "another account may use sudo", succeeds(t, sb, first+"sudo true"), false)
}

func (s *suite) nested(t *testing.T) {
	sb := s.create(t, client.Spec{Nested: true})
	unshare := firstUsable(t, sb, "unshare -r -m -p -f")
	expect(t, "the pid in a new namespace", sh(t, sb, unshare+" sh -c 'mount -t tmpfs none /tmp && echo $$'"), "1")
	expect(t, "a sandbox that has not asked makes namespaces", succeeds(t, s.shared, unshare+" true"), false)
}

func (s *suite) hostPorts(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "reached") }))
	t.Cleanup(server.Close)
	port := server.Listener.Addr().(*net.TCPAddr).Port
	sb := s.create(t, client.Spec{Network: client.Network{HostPorts: []int{port}}})
	reaches := fmt.Sprintf(`test "$(%s http://localhost:%d/)" = reached`, firstUsable(t, sb, "curl -s -m 30", "wget -q -O -"), port)
	expect(t, "a port that is shown is reached", succeeds(t, sb, reaches), true)
	expect(t, "a sandbox that has not asked reaches it", succeeds(t, s.shared, reaches), false)
}
