// Package embedded lets a Go program be its own abx-server, so that it can create local
// sandboxes with nothing else installed:
//
//	func main() {
//		embedded.Main()
//		sb, err := client.Create(context.Background(), client.Spec{})
//		...
//	}
//
// The program's binary is then what runs, confined, as each sandbox's server. Its
// packages' initialisers run there too, and code in the sandbox can read the binary, so
// it must hold no secret. To run on images it must be built with CGO_ENABLED=0.
package embedded

// Main must be the first call in main, or in TestMain. If this process was started to be
// a sandbox's server, Main serves and never returns. Otherwise it lets the local provider
// know that this program can be one, and returns at once. Off Linux it does nothing.
func Main() { serveIfAsked() }
