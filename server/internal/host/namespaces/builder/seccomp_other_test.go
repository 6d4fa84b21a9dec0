//go:build !amd64

package builder

var oldCallProbes []probe
