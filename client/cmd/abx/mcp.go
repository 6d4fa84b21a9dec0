package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/mcp"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) mcpCommand() *cobra.Command {
	return group("mcp", "Give an agent sandboxes as MCP tools",
		a.mcpStartCommand(), a.mcpStatusCommand(), a.mcpStopCommand(), a.mcpInstallCommand(), a.mcpDeployCommand(), a.mcpDetachedCommand())
}

func (a *app) mcpStartCommand() *cobra.Command {
	var (
		options     mcp.Options
		overHTTP    bool
		background  bool
		host, token string
		port        int
		described   *specFlags
	)
	command := &cobra.Command{
		Use:   "start",
		Short: "Run the MCP server, on standard input and output unless --http is given",
		Example: `  abx mcp start --no-network --memory 1024
  abx mcp start --background --port 9100
  abx mcp start --mount .:/work:rw --workdir /work --allow pypi.org,files.pythonhosted.org`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if background && a.mcpListening == nil {
				return a.startMCPInBackground(command.Context())
			}
			if options.Client, err = a.client(); err != nil {
				return err
			}
			if options.Spec, err = a.readSpec(command, described); err != nil {
				return err
			}
			server, err := mcp.New(options)
			if err != nil {
				return err
			}
			if !overHTTP && !background {
				return server.ServeStdio(command.Context(), a.stdin, a.stdout)
			}
			return a.serveMCP(command.Context(), server, net.JoinHostPort(host, strconv.Itoa(port)), token)
		},
	}
	described = addSpecFlags(command, "how long a sandbox lives after its last use")
	flags := command.Flags()
	flags.BoolVar(&overHTTP, "http", false, "serve Streamable HTTP")
	flags.BoolVar(&background, "background", false, "serve HTTP in a process of its own, and return once it listens")
	flags.StringVar(&host, "host", "127.0.0.1", "the address to listen on")
	flags.IntVar(&port, "port", 9000, "the port to listen on; 0 takes a free one")
	flags.StringVar(&token, "auth-token", "", "the token to demand; ABX_MCP_AUTH_TOKEN keeps it out of the process list")
	return command
}

func (a *app) serveMCP(ctx context.Context, server *mcp.Server, address, token string) error {
	defer server.Close()
	configured := a.config.Value(contract.ConfigMCPAuthToken)
	token = cmp.Or(token, configured.Text)
	if _, set := os.LookupEnv(configured.Key.Variable); set && token == "" {
		return contract.ErrConfig.Errorf("%s is set but empty", configured.Key.Variable).Suggest("Give it a token, or unset it.")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return contract.ErrNetwork.Errorf("%w", err).Suggest("Choose another --port.")
	}
	defer listener.Close()
	if token == "" {
		if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
			return contract.ErrConfig.Errorf("%s is beyond loopback, and there is no token", address).Suggest("Set " + configured.Key.Variable + ".")
		}
		a.note("warning: there is no token, so any user of this machine can call the server; set %s", configured.Key.Variable)
	}
	url := "http://" + listener.Addr().String() + "/mcp"
	if err := a.show(map[string]string{"url": url}, row(url)); err != nil {
		return err
	}
	if a.mcpListening != nil {
		if err := a.mcpListening(url); err != nil {
			return err
		}
	}
	origins := strings.Split(a.config.Get(contract.ConfigMCPAllowedOrigins), ",")
	web := &http.Server{Handler: server.Handler(mcp.HTTPOptions{Token: token, AllowedOrigins: origins}), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { web.Close() })()
	if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
