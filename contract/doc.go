// Package contract is what the abx client and server agree on: the endpoint
// table, the error catalogue and the version. It is generated from proto/, and
// its subpackages hold the messages.
//
// Most programs meet it only through [Error], which the client package aliases.
package contract
