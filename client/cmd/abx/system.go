package main

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/serverclient"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/wire"
)

// query makes a command that shows the reply of one endpoint.
func query[Request any, Reply proto.Message](a *app, name, short string,
	call func(*serverclient.Client, context.Context, *Request) (Reply, error), request *Request, rows func(Reply) [][]string,
) *cobra.Command {
	return a.onSandbox(&cobra.Command{Use: name + " ID", Short: short}, func(ctx context.Context, sb *client.Sandbox, _ []string) error {
		reply, err := call(sb.Server(), ctx, request)
		if err != nil {
			return err
		}
		return a.show(reply, rows(reply)...)
	})
}

// fieldRows shows a flat reply.
func fieldRows[Reply proto.Message](reply Reply) (rows [][]string) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(wire.AppendReply(nil, reply), &fields) // a reply is always an object
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		rows = append(rows, row(name, strings.Trim(string(fields[name]), `"`)))
	}
	return rows
}

func (a *app) systemCommand() *cobra.Command {
	type server = serverclient.Client
	envRequest, packagesRequest := &abxv1.EnvGetRequest{}, &abxv1.PackagesRequest{}
	env := query(a, "env", "Show the variables, less those that look secret", (*server).EnvGet, envRequest, func(reply *abxv1.EnvGetResponse) (rows [][]string) {
		for _, name := range slices.Sorted(maps.Keys(reply.GetVariables())) {
			rows = append(rows, row(name+"="+reply.GetVariables()[name]))
		}
		return rows
	})
	env.Flags().StringVarP(&envRequest.Filter, "filter", "f", "", "only these `names`, separated by commas")
	packages := query(a, "packages", "List the installed packages", (*server).Packages, packagesRequest, func(reply *abxv1.PackagesResponse) (rows [][]string) {
		for _, installed := range reply.GetPackages() {
			rows = append(rows, row(installed.GetName(), installed.GetVersion()))
		}
		return rows
	})
	packages.Flags().StringVarP(&packagesRequest.Manager, "manager", "m", "pip", "pip or npm")
	return group("system", "Look at a sandbox's system", env, packages,
		query(a, "info", "Describe the machine", (*server).SystemInfo, nil, fieldRows),
		query(a, "metrics", "Show the load, memory and disk", (*server).SystemMetrics, nil, fieldRows),
		query(a, "ports", "List the ports that listen", (*server).Ports, nil, func(reply *abxv1.PortsResponse) [][]string {
			rows := [][]string{row("PORT", "PROTOCOL", "ADDRESS")}
			for _, port := range reply.GetListening() {
				rows = append(rows, row(port.GetPort(), port.GetProtocol(), port.GetAddress()))
			}
			return rows
		}),
	)
}

func (a *app) capabilitiesCommand() *cobra.Command {
	return query(a, "capabilities", "Show which endpoints a sandbox's server has on", (*serverclient.Client).Capabilities, nil, func(reply *abxv1.CapabilitiesResponse) [][]string {
		rows := [][]string{row("GROUP", "ON", "OF")}
		for _, name := range slices.Sorted(maps.Keys(reply.GetGroupSummary())) {
			summary := reply.GetGroupSummary()[name]
			rows = append(rows, row(name, summary.GetEnabled(), summary.GetTotal()))
		}
		return rows
	})
}
