// Package server is the program that runs inside a sandbox, as a library. A
// template builder imports it to add named commands and a policy:
//
//	type helloArgs struct {
//		Name string `json:"name" default:"world" description:"Who to greet"`
//	}
//
//	func main() {
//		srv, err := server.New(server.Options{})
//		if err != nil {
//			log.Fatal(err)
//		}
//		server.Command(srv, "hello", "Say hello", func(ctx context.Context, in helloArgs) (string, error) {
//			return "Hello, " + in.Name + "!", nil
//		})
//		srv.Main()
//	}
//
// The result has the flags, the subcommands and every endpoint of abx-server.
// [Server.Serve] and [Server.Handler] put a server in another program instead.
//
// # Settings
//
// A flag of [Server.Main] wins over [Options], and those over the environment:
// ABX_SERVER_TOKEN, ABX_SERVER_BASE_DIR, ABX_SERVER_POLICY and the others that
// docs/server.md lists. The environment is read when the server first serves.
//
// It runs only on Linux.
package server
