package server_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/abxv1/abxv1connect"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// rpcClient speaks cleartext HTTP/2, and sends envd's procedures to E2B's paths.
type rpcClient struct {
	*site
	transport *http.Transport
}

func (s *site) rpc() rpcClient {
	transport := &http.Transport{Protocols: &http.Protocols{}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	s.t.Cleanup(transport.CloseIdleConnections)
	return rpcClient{s, transport}
}

func (c rpcClient) Do(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, "/abx.envd.") {
		r.URL.Path = wire.EnvdPath(r.URL.Path)
	}
	return c.transport.RoundTrip(r)
}

// receiveAll returns the messages of a server stream.
func receiveAll[T any](stream *connect.ServerStreamForClient[T], err error) (messages []*T, _ error) {
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for stream.Receive() {
		messages = append(messages, stream.Msg())
	}
	return messages, stream.Err()
}

func TestRPC(t *testing.T) {
	for name, options := range map[string][]connect.ClientOption{
		"Connect": nil, "Connect with JSON": {connect.WithProtoJSON()}, "gRPC": {connect.WithGRPC()}, "gRPC-Web": {connect.WithGRPCWeb()},
	} {
		t.Run(name, func(t *testing.T) {
			s, ctx := start(t, ""), t.Context()
			processes := abxv1connect.NewProcessServiceClient(s.rpc(), s.url, options...)
			reply, err := processes.Shell(ctx, &abxv1.ShellRequest{Command: `printf '\377'`})
			if err != nil || string(reply.GetStdout()) != "\xff" {
				t.Errorf("Shell gave %v, %v", reply, err)
			}
			if _, err := processes.Shell(ctx, &abxv1.ShellRequest{}); connect.CodeOf(err) != connect.CodeInvalidArgument {
				t.Errorf("no command gave %v", err)
			}
			events, err := receiveAll(processes.ShellStream(ctx, &abxv1.ShellStreamRequest{Command: "sh -c 'echo a; exit 3'"}))
			if err != nil || len(events) != 2 || string(events[0].GetStdout().GetData()) != "a" || events[1].GetExit().GetExitCode() != 3 {
				t.Errorf("ShellStream gave %v, %v", events, err)
			}

			files, content := abxv1connect.NewFileOpsServiceClient(s.rpc(), s.url, options...), noise(300_000)
			upload, err := files.FilesUploadStream(ctx)
			check(t, err)
			check(t, upload.Send(&abxv1.FilesUploadStreamRequest{Path: "f"}))
			for piece := range slices.Chunk([]byte(content), 70_000) {
				check(t, upload.Send(&abxv1.FilesUploadStreamRequest{Content: piece}))
			}
			_, err = upload.CloseAndReceive()
			check(t, err)
			pieces, err := receiveAll(files.FilesDownloadStream(ctx, &abxv1.FilesDownloadStreamRequest{Path: "f"}))
			check(t, err)
			var got []byte
			for _, piece := range pieces {
				got = append(got, piece.GetContent()...)
			}
			if string(got) != content || len(pieces) < 2 || pieces[len(pieces)-1].GetBytes() != 300_000 {
				t.Errorf("%d bytes came back in %d pieces", len(got), len(pieces))
			}
			if _, err := receiveAll(files.Download(ctx, &abxv1.DownloadRequest{Path: "none"})); !errors.Is(wire.FromRPCError(err), contract.ErrFileNotFound) {
				t.Errorf("a missing file gave %v", err)
			}
			s.write("bad\xff", "")
			if listing, err := files.FilesList(ctx, &abxv1.FilesListRequest{Path: "."}); len(listing.GetEntries()) != 2 {
				t.Errorf("a name that is not UTF-8 gave %v, %v", listing, err)
			}

			_, id := s.newTerminal("")
			terminal, err := abxv1connect.NewTerminalServiceClient(s.rpc(), s.url, options...).PtyConnect(ctx)
			check(t, err)
			check(t, terminal.Send(&abxv1.PtyConnectRequest{SessionId: &id}))
			check(t, terminal.Send(&abxv1.PtyConnectRequest{Type: new("input"), Data: []byte("echo $((6*7)); exit\n")}))
			check(t, terminal.CloseRequest())
			output := ""
			frame, err := terminal.Receive()
			for ; err == nil; frame, err = terminal.Receive() {
				output += string(frame.GetData()) + frame.GetEvent()
			}
			if _ = terminal.CloseResponse(); !errors.Is(err, io.EOF) || !strings.Contains(output, "42") || !strings.HasSuffix(output, "exited") {
				t.Errorf("the terminal gave %q, %v", output, err)
			}
		})
	}
}

func TestEveryProcedureIsAdmittedAsItsEndpoint(t *testing.T) {
	s := start(t, `{"groups": ["dev_tools", "browser"], "auth": {"tokens": [`+token("nobody", "none")+`]}}`)
	var tried int
	protoregistry.GlobalFiles.RangeFilesByPackage("abx.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				endpoint := proto.GetExtension(method.Options(), abxv1.E_Endpoint).(*abxv1.Endpoint)
				if endpoint.GetGroup() == abxv1.Group_GROUP_CORE || endpoint.GetPlain() != nil {
					continue
				}
				tried++
				request := connect.NewRequest(&abxv1.Plain{})
				request.Header().Set("X-Access-Token", "nobody")
				url := s.url + "/" + string(service.FullName()) + "/" + string(method.Name())
				_, err := connect.NewClient[abxv1.Plain, abxv1.Plain](s.rpc(), url, connect.WithGRPC()).CallUnary(t.Context(), request)
				if refusal := wire.FromRPCError(err); refusal == nil || refusal.Kind != contract.ErrMissingScope || string(refusal.Endpoint) != endpoint.GetId() {
					t.Errorf("%s gave %v", url, err)
				}
			}
		}
		return true
	})
	if tried < 45 {
		t.Errorf("only %d procedures were tried", tried)
	}
}
