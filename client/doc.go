// Package client creates sandboxes and works in them.
package client
