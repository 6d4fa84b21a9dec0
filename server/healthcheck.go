package server

import (
	"context"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// dialOwnServer finds the server of a local sandbox, which may have left its port to the workload.
func dialOwnServer(ctx context.Context, network, address string) (net.Conn, error) {
	var dialer net.Dialer
	if conn, err := dialer.DialContext(ctx, "unix", layout.ServerSocket); err == nil {
		return conn, nil
	}
	return dialer.DialContext(ctx, network, address)
}

func healthcheckCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "healthcheck", Short: "Exit with 0 if a server answers", Args: cobra.NoArgs}
	host := cmd.Flags().String(hostKey, loopbackHost, "the server's `address`")
	port := cmd.Flags().Uint16(portKey, defaultPort, "the server's `port`")
	timeout := cmd.Flags().Float64("timeout", 2, "`seconds` to wait")
	cmd.RunE = func(*cobra.Command, []string) error {
		health, _ := contract.LookupEndpoint(contract.EndpointHealth)
		address := net.JoinHostPort(*host, strconv.Itoa(int(*port)))
		transport := &http.Transport{DisableKeepAlives: true} // and no proxy
		if *host == loopbackHost && *port == defaultPort {
			transport.DialContext = dialOwnServer
		}
		client := http.Client{
			Timeout:       time.Duration(*timeout * float64(time.Second)),
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		response, err := client.Get("http://" + address + health.Path)
		if err != nil {
			return contract.ErrConnection.Errorf("%w", err)
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return contract.ErrConnection.Errorf("%s replied %s", address, response.Status)
		}
		return nil
	}
	return cmd
}
