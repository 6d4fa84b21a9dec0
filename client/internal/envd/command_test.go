package envd_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/agent-sandbox-go/abx/client/internal/envd"
	"github.com/agent-sandbox-go/abx/client/internal/transport"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// TestStreamThatEndsCleanlyWithoutAStatus plays a gateway that ends the stream
// of `echo a; sleep 5; exit 7` after the a, with a proper last frame.
func TestStreamThatEndsCleanlyWithoutAStatus(t *testing.T) {
	for _, commandID := range []string{"", "named"} {
		start := &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Start{Start: &envdv1.ProcessEvent_StartEvent{Pid: 2, CommandId: commandID, Window: 1 << 20}}}
		data := &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_Data{Data: &envdv1.ProcessEvent_DataEvent{Output: &envdv1.ProcessEvent_DataEvent_Stdout{Stdout: []byte("a\n")}}}}
		end := &envdv1.ProcessEvent{Event: &envdv1.ProcessEvent_End{End: &envdv1.ProcessEvent_EndEvent{ExitCode: 7, Offset: 2}}}
		mux := http.NewServeMux()
		mux.Handle("/process.Process/Start", connect.NewServerStreamHandlerSimple("/process.Process/Start",
			func(_ context.Context, _ *envdv1.StartRequest, s *connect.ServerStream[envdv1.StartResponse]) error {
				if err := s.Send(&envdv1.StartResponse{Event: start}); err != nil {
					return err
				}
				return s.Send(&envdv1.StartResponse{Event: data})
			}))
		mux.Handle("/process.Process/Connect", connect.NewServerStreamHandlerSimple("/process.Process/Connect",
			func(_ context.Context, _ *envdv1.ConnectRequest, s *connect.ServerStream[envdv1.ConnectResponse]) error {
				// The data comes again, and must not be delivered twice.
				if err := s.Send(&envdv1.ConnectResponse{Event: start}); err != nil {
					return err
				}
				if err := s.Send(&envdv1.ConnectResponse{Event: data}); err != nil {
					return err
				}
				return s.Send(&envdv1.ConnectResponse{Event: end})
			}))
		server := httptest.NewServer(mux)
		defer server.Close()

		settings := func(key string) string { return map[bool]string{true: "60"}[strings.HasSuffix(key, "timeout")] }
		link := transport.NewLink(t.Context(), provider.Route{URL: server.URL}, "", settings, func(context.Context) error { return nil })
		cmd, err := envd.New(link, &provider.Hosted{}).Start(t.Context(), &envdv1.StartRequest{}, "", time.Time{})
		if err != nil {
			t.Fatal(err)
		}
		var out bytes.Buffer
		status, err := cmd.Follow(t.Context(), &out, &out)
		if resumes := commandID != ""; out.String() != "a\n" || resumes && status.GetExitCode() != 7 || !resumes && !errors.Is(err, contract.ErrConnection) {
			t.Errorf("with the id %q: %q, %v, %v", commandID, &out, status, err)
		}
	}
}

func TestEndlessReplyIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/proto")
		piece := make([]byte, 1<<20)
		for range 512 {
			if _, err := w.Write(piece); err != nil {
				return
			}
		}
		t.Error("the client read on, far past its limit")
	}))
	defer server.Close()
	settings := func(key string) string { return map[bool]string{true: "60"}[strings.HasSuffix(key, "timeout")] }
	link := transport.NewLink(t.Context(), provider.Route{URL: server.URL}, "", settings, func(context.Context) error { return nil })
	if _, err := envd.New(link, nil).Processes(t.Context()); !errors.Is(err, contract.ErrPayloadTooLarge) {
		t.Error(err)
	}
}
