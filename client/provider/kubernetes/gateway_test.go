package kubernetes_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/containertest"
	"github.com/agent-sandbox-go/abx/client/provider/kubernetes"
)

func TestGateway(t *testing.T) {
	n := newNamespace(t)
	host := n.host()
	if host == "" {
		t.Skip("Pods cannot reach this machine")
	}
	_, err := n.try(kubernetes.Options{}, client.Spec{Network: client.Network{Off: true}})
	expectError(t, err, client.ErrFeatureNotSupported, "privileged")
	n.admitGateways()
	sb := containertest.Gateway(t, func(spec client.Spec) (*client.Sandbox, error) { return n.try(kubernetes.Options{}, spec) }, host)
	check(t, sb.SetLifetime(t.Context(), 1))
	n.kubectl("wait", "pod/abx-"+strings.TrimPrefix(sb.ID(), "kubernetes:"), "--for=jsonpath={.status.phase}=Succeeded", "--timeout=1m")
}

// withNameServer gives each new Pod a name server of its own.
type withNameServer struct {
	next    http.RoundTripper
	address string
}

func (w withNameServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/pods") {
		var pod corev1.Pod
		must(0, json.NewDecoder(r.Body).Decode(&pod))
		pod.Spec.DNSPolicy, pod.Spec.DNSConfig = corev1.DNSNone, &corev1.PodDNSConfig{Nameservers: []string{w.address}}
		body := must(json.Marshal(&pod))
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return w.next.RoundTrip(r)
}

// serveNames knows one name, allowed.test, which is host.
func serveNames(t *testing.T, host string) {
	conn := must(net.ListenPacket("udp", host+":53"))
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buffer := make([]byte, 4096); ; {
			size, from, err := conn.ReadFrom(buffer)
			var message dnsmessage.Message
			if err != nil || message.Unpack(buffer[:size]) != nil {
				return
			}
			message.Response, message.RecursionAvailable, message.Additionals = true, true, nil
			switch question := message.Questions[0]; {
			case !strings.HasSuffix(question.Name.String(), "allowed.test."):
				t.Errorf("%s was looked up outside", question.Name)
			case question.Name.String() == "allowed.test." && question.Type == dnsmessage.TypeA:
				header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
				message.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(host).As4()}}}
			}
			_, _ = conn.WriteTo(must(message.Pack()), from)
		}
	}()
}

func TestGatewayResolvesNamesByItself(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	host := n.host()
	if host == "" {
		t.Skip("Pods cannot reach this machine")
	}
	n.admitGateways()
	serveNames(t, host)
	n.wrap = func(next http.RoundTripper) http.RoundTripper { return withNameServer{next, host} }
	sb := n.create(kubernetes.Options{Reach: kubernetes.ReachAddress}, client.Spec{Network: client.Network{Allow: []string{"allowed.test", "*.allowed.test", host}}})
	port := containertest.Greeter(t, host)
	// The hosts file comes first: Go would go on with what it had read for five seconds.
	expectOutput(t, sb, "echo "+host+" planted.allowed.test >> /etc/hosts && nslookup -type=a planted.allowed.test | grep -c '^Name'", "0")
	expectOutput(t, sb, "nslookup -type=a allowed.test | grep -c '^Address: "+host+"'; nslookup -type=a other.test "+host+" | grep -c NXDOMAIN", "1\n1")
	expectOutput(t, sb, "nc "+host+" "+port+" </dev/null", "hello")
}

func TestUsage(t *testing.T) {
	t.Parallel()
	containertest.Usage(t, newNamespace(t).create(kubernetes.Options{}, client.Spec{}))
}
