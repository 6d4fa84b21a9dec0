// Package envdv1connect has the generated Connect clients and handlers for the services of
// package envdv1. EnvdPath of package contract/wire turns a procedure's name into the path
// at which it is served.
//
// A later release may add methods to its interfaces. An implementation keeps compiling if it
// embeds the service's Unimplemented handler, or a client.
package envdv1connect
