package server

import (
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/contract"
)

func healthcheckCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "healthcheck", Short: "Exit with 0 if a server answers", Args: cobra.NoArgs}
	host := cmd.Flags().String(hostKey, loopbackHost, "the server's `address`")
	port := cmd.Flags().Uint16(portKey, defaultPort, "the server's `port`")
	timeout := cmd.Flags().Float64("timeout", 2, "`seconds` to wait")
	cmd.RunE = func(*cobra.Command, []string) error {
		health, _ := contract.LookupEndpoint(contract.EndpointHealth)
		address := net.JoinHostPort(*host, strconv.Itoa(int(*port)))
		client := http.Client{
			Timeout:       time.Duration(*timeout * float64(time.Second)),
			Transport:     &http.Transport{DisableKeepAlives: true}, // and no proxy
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
