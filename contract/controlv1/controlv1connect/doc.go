// Package controlv1connect has the generated Connect clients and handlers for the services
// of package controlv1.
//
// A later release may add methods to its interfaces. An implementation keeps compiling if it
// embeds the service's Unimplemented handler, or a client.
package controlv1connect
