// Package abxv1connect has the generated Connect and gRPC clients and handlers for the
// services of package abxv1.
//
// A later release may add methods to its interfaces. An implementation keeps compiling if it
// embeds the service's Unimplemented handler, or a client.
package abxv1connect
