package envd_test

import (
	"testing"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

func TestAnUnknownProcedureGetsACodedError(t *testing.T) {
	f := serve(t, "")
	for _, path := range []string{"/process.Process/Later", "/filesystem.Filesystem/List", "/process.Process/List/more", "/process.Process/", "/process.Process/%ff"} {
		f.expect(f.http("POST", path, "{}", "Content-Type", "application/json"), 501, `"unimplemented"`)

		client := connect.NewClient[envdv1.ListRequest, envdv1.ListResponse](f, f.url+path)
		expectKind(t, path, second(client.CallUnary(t.Context(), connect.NewRequest(&envdv1.ListRequest{}))), contract.ErrNotSupported)
		stream, err := client.CallServerStream(t.Context(), connect.NewRequest(&envdv1.ListRequest{}))
		check(t, err)
		stream.Receive()
		expectKind(t, path+" as a stream", stream.Err(), contract.ErrNotSupported)
		stream.Close()
	}
	clear(f.header)
	f.expect(f.http("POST", "/process.Process/Later", "{}", "Content-Type", "application/json"), 401, `"unauthenticated"`)
}
