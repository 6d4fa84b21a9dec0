// Package client creates sandboxes, disposable Linux machines, and works in them.
//
//	sb, err := client.Create(ctx, client.Spec{})
//	if err != nil {
//		return err
//	}
//	defer sb.Kill(ctx)
//	out, err := sb.Command(ctx, "python3", "-c", "print(2+2)").Output()
//
// # Sandboxes
//
// A [Sandbox] lives until it is killed or its lifetime ends, whether or not the
// program that made it does. [Connect] finds it again by its id, from any
// process. The package's functions use the user's configuration; [New] makes a
// [Client] with a provider of the program's choice.
//
// On Linux the default provider needs the abx-server program. A program that
// calls embedded.Main, of the server module, is its own.
//
// # Working in one
//
// [Sandbox.Command] is shaped like os/exec, and [Sandbox.Shell] runs a line.
// [Sandbox.Files] reads and writes, [Sandbox.Terminal] opens a terminal, and
// [Sandbox.Dial] reaches a port.
//
// No call has a time limit but its context's. A command's output arrives whole
// and once, across cut connections. Ending its context ends every process that
// it started.
//
// # Errors
//
// Errors are an [*Error], with a code, a cause and a remedy. Test for a kind
// with errors.Is and [ErrSandboxNotFound] or its siblings. File errors also match
// fs.ErrNotExist and the like, and a command that ran and failed is an [*ExitError].
package client
