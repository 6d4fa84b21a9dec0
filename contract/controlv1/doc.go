// Package controlv1 holds what a provider tells the server or the supervisor that it starts,
// and the messages by which it controls them. It is generated from proto/abx/control/v1.
//
// It is for providers. An app has the same powers through package client.
package controlv1
