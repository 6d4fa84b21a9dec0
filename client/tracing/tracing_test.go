//go:build linux

package tracing_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/tracing"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestEachCallIsASpanAndALogLine(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	var logged bytes.Buffer
	c, err := client.New(client.Options{
		Tracer: tracing.New(traces),
		Logger: slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, parent := traces.Tracer("test").Start(t.Context(), "parent")
	sb, err := c.Create(ctx, client.Spec{})
	if err != nil {
		t.Fatal(err)
	}
	defer sb.Kill(ctx)
	// The spans say how these went.
	_, _ = sb.Command(ctx, "sh", "-c", "echo private >&2; exit 3").Output()
	_ = sb.Files().Write(ctx, "a", strings.NewReader("private"))
	_, _ = sb.Files().Read(ctx, "missing")
	_, _ = sb.RunCode(ctx, client.Code{Language: "bash", Source: "false private"})
	for _, err := range sb.Events(ctx) {
		testbed.Check(t, err)
	}

	var got []string
	for _, span := range spans.Ended() {
		attributes := attribute.NewSet(span.Attributes()...)
		sandbox, _ := attributes.Value("abx.sandbox")
		if span.Parent().SpanID() != parent.SpanContext().SpanID() || sandbox.AsString() != sb.ID() {
			t.Errorf("%s has the parent %v and the sandbox %v", span.Name(), span.Parent(), sandbox)
		}
		rest, _ := attributes.Filter(func(a attribute.KeyValue) bool { return a.Key != "abx.sandbox" && a.Key != "abx.command_id" })
		got = append(got, fmt.Sprint(span.Name(), " ", span.Status().Code, " ", rest.Encoded(attribute.DefaultEncoder())))
	}
	want := []string{
		"abx.Create Unset ",
		"abx.Command Unset abx.exit_code=3,abx.program=sh",
		"abx.Files.Write Unset abx.path=a",
		"abx.Files.Read Error abx.error_code=" + client.ErrFileNotFound.Errorf("").Code + ",abx.path=missing,error.type=file_not_found",
		"abx.RunCode Unset abx.language=bash,abx.raised=true",
		"abx.Events Unset ",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the spans are\n%s", strings.Join(got, "\n"))
	}
	if text := logged.String(); strings.Count(text, "level=DEBUG") != len(want) || !strings.Contains(text, "exit_code=3") || strings.Contains(text, "private") {
		t.Errorf("the log is\n%s", text)
	}
}
