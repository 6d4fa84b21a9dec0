package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) forwardCommand() *cobra.Command {
	command := &cobra.Command{Use: "forward ID PORT", Short: "Reach a port of a sandbox from this machine, until interrupted", Args: cobra.ExactArgs(2)}
	address := command.Flags().String("listen", "", "the local `address`; by default the same port on 127.0.0.1, or a free one if that is taken")
	return a.onSandbox(command, func(ctx context.Context, sb *client.Sandbox, args []string) error {
		port, err := strconv.ParseUint(args[0], 10, 16)
		if err != nil || port == 0 {
			return usageError(command, fmt.Errorf("the port %q is not from 1 to 65535", args[0]))
		}
		var listener net.Listener
		if *address != "" {
			listener, err = net.Listen("tcp", *address)
		} else if listener, err = net.Listen("tcp", "127.0.0.1:"+args[0]); err != nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		if err != nil {
			return contract.ErrNetwork.Errorf("%w", err).Suggest("Give --listen a free address, such as 127.0.0.1:8080.")
		}
		url := "http://" + listener.Addr().String()
		if err := a.show(map[string]string{"address": listener.Addr().String(), "url": url}, row(url)); err != nil {
			return errors.Join(err, listener.Close())
		}
		if err := sb.Forward(ctx, listener, int(port)); ctx.Err() == nil {
			return err
		}
		return nil
	})
}
