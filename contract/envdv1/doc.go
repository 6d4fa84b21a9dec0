// Package envdv1 holds the messages of E2B's envd and interpreter protocols. Fields from
// 1001 up are abx's own, and a stock envd ignores them. It is generated from
// proto/abx/envd/v1, under a protobuf name that lets it be linked beside E2B's libraries.
package envdv1
