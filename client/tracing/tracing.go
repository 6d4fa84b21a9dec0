// Package tracing makes an OpenTelemetry span of each call that a client makes. It is a package
// of its own so that only the programs that import it link OpenTelemetry.
//
// A span is named "abx." and the call, as in "abx.Files.Write", and is a child of the span in
// the call's context. Its attributes begin with "abx." too. A program that exits with a status
// other than 0 has "abx.exit_code", and is not an error of its span.
package tracing

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const scope = "github.com/agent-sandbox-go/abx/client/tracing"

// New returns a value for [client.Options].Tracer. A nil provider means the global one.
func New(provider trace.TracerProvider) client.Tracer {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	tracer := provider.Tracer(scope, trace.WithInstrumentationVersion(contract.Version))
	return func(ctx context.Context, call string) (context.Context, func(error, []slog.Attr)) {
		ctx, span := tracer.Start(ctx, "abx."+call, trace.WithSpanKind(trace.SpanKindClient))
		return ctx, func(err error, attributes []slog.Attr) {
			for _, a := range attributes {
				span.SetAttributes(convert(a))
			}
			if coded := contract.AsError(err); coded != nil {
				span.SetAttributes(attribute.String("error.type", string(coded.Kind)))
				span.SetStatus(codes.Error, coded.Message)
			}
			span.End()
		}
	}
}

func convert(a slog.Attr) attribute.KeyValue {
	key := attribute.Key("abx." + a.Key)
	switch a.Value.Kind() {
	case slog.KindInt64:
		return key.Int64(a.Value.Int64())
	case slog.KindBool:
		return key.Bool(a.Value.Bool())
	default:
		return key.String(a.Value.String())
	}
}
