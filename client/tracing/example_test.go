package tracing_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/tracing"
)

func ExampleNew() {
	spans := tracetest.NewSpanRecorder() // your program has an exporter here
	c, err := client.New(client.Options{Tracer: tracing.New(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))})
	if err != nil {
		log.Fatal(err)
	}
	_, _ = c.Connect(context.Background(), "not an id")
	for _, span := range spans.Ended() {
		fmt.Println(span.Name(), span.Status().Code)
	}
	// Output: abx.Connect Error
}
