//go:build !linux

package embedded

func serveIfAsked() {}
