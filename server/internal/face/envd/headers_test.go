package envd_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

func TestOddHeadersAreRefusedOrIgnored(t *testing.T) {
	f := serve(t, "")
	request := `{"process":{"cmd":"true"},"stdin":false}`
	frame := string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request)))) + request
	start := func(headers ...string) response {
		return f.http("POST", "/process.Process/Start", frame, append([]string{"Content-Type", "application/connect+json"}, headers...)...)
	}
	f.expect(f.put("path=f", "content"), 200, "")
	for _, value := range []string{"", "0", "-1", "0.001", "NaN", "9223372037", "99999999999999999999", "bytes=9-1", "Basic !", "é", strings.Repeat("9", 8000)} {
		f.expect(start("Keepalive-Ping-Interval", value), 200, "exit status 0")
		for _, name := range []string{
			"Connect-Timeout-Ms", "Connect-Protocol-Version", "Connect-Content-Encoding", "Content-Encoding", "Content-Type",
			"Accept-Encoding", "Authorization", "Origin", "Range", "If-Range",
		} {
			for _, got := range []response{start(name, value), f.http("GET", "/files?path=f", "", name, value), f.put("path=g", "x", name, value)} {
				if got.status == 500 {
					t.Errorf("%s: %.20q gave %s", name, value, got.body)
				}
			}
		}
	}
	f.expect(start(), 200, "exit status 0")
}

func TestAnEmptyReplyStillHasABodyToRead(t *testing.T) {
	f := serve(t, "")
	got := f.start(&envdv1.StartRequest{CommandId: "cat", Process: &envdv1.ProcessConfig{Cmd: "cat"}})
	defer got.finish()
	request, err := proto.Marshal(&envdv1.CloseStdinRequest{Process: byID("cat")})
	check(t, err)
	reply := f.http("POST", "/process.Process/CloseStdin", string(request), "Content-Type", "application/proto")
	if reply.status != 200 || reply.body != "" || reply.header.Get("Content-Length") != "" {
		t.Errorf("got %+v, and not an empty reply in chunks", reply)
	}
}
