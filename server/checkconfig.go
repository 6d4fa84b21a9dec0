package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/abxv1"
	"github.com/agent-sandbox-go/abx/contract/policy"
	"github.com/agent-sandbox-go/abx/contract/wire"
	"github.com/agent-sandbox-go/abx/server/internal/admission"
	"github.com/agent-sandbox-go/abx/server/internal/app"
	"github.com/agent-sandbox-go/abx/server/internal/service"
)

const (
	exitWarnings exitStatus = 2
	exitRefused  exitStatus = 3
)

type checkFlags struct {
	json, strict bool
	explain, op  string
	paths        []string
	scopes       []string
}

func (s *Server) checkConfigCommand() *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use: "check-config", Short: "Check the policy and print what it means", Args: cobra.NoArgs,
		Long: "Check the policy and print what it means.\n\nThe exit status is 0 if it is fine, 1 if it is invalid, " +
			"2 for warnings under --strict, and 3 if the explained call is refused.",
		RunE: func(cmd *cobra.Command, _ []string) error { return s.checkConfig(cmd, flags) },
	}
	addPolicyFlags(cmd)
	cmd.Flags().BoolVar(&flags.json, "json", false, "print JSON")
	cmd.Flags().BoolVar(&flags.strict, "strict", false, "fail on a warning")
	cmd.Flags().StringVar(&flags.explain, "explain", "", "decide a call to this `endpoint` instead")
	cmd.Flags().StringArrayVar(&flags.paths, "path", nil, "a `path` of the explained call")
	cmd.Flags().StringSliceVar(&flags.scopes, "scopes", []string{"*"}, "the `scopes` of its caller")
	cmd.Flags().StringVar(&flags.op, "op", "", "what it does with the path: read, write, delete or exec")
	return cmd
}

func (s *Server) checkConfig(cmd *cobra.Command, flags checkFlags) error {
	from := settings{flags: cmd.Flags()}
	config, err := s.config(from)
	if err != nil {
		return err
	}
	// A policy is checked while an image is built, when its tokens are not there.
	config.PolicyOptions.Getenv = nil
	gate, err := app.NewGate(config)
	if err != nil {
		return err
	}
	if flags.explain != "" {
		return explain(cmd.OutOrStdout(), gate, flags)
	}
	warnings := append([]string{}, gate.Policy().Lint()...)
	if file := from.text(policyKey); file != "" && (unix.Access(file, unix.W_OK) == nil || unix.Access(filepath.Dir(file), unix.W_OK) == nil) {
		warnings = append(warnings, "L5: this user can change "+file+", and so can a command that runs as this user")
	}
	if flags.json {
		err = printRulesJSON(cmd.OutOrStdout(), gate.Policy(), warnings)
	} else {
		err = printRules(cmd.OutOrStdout(), gate.Policy(), warnings)
	}
	if err == nil && flags.strict && len(warnings) > 0 {
		return exitWarnings
	}
	return err
}

func explain(out io.Writer, gate *admission.Gate, flags checkFlags) error {
	request := &abxv1.CapabilitiesCheckRequest{Endpoint: flags.explain, Paths: flags.paths}
	if flags.op != "" {
		request.Op = &flags.op
	}
	decision, err := service.Check(gate, policy.Identity{ID: "the caller", Scopes: flags.scopes}, request)
	switch {
	case err != nil:
		return err
	case flags.json:
		fmt.Fprintf(out, "%s\n", wire.AppendReply(nil, decision))
	case decision.GetAllowed():
		fmt.Fprintf(out, "%s is allowed\n", flags.explain)
	default:
		fmt.Fprintf(out, "%s is refused (%s): %s\n", flags.explain, decision.GetCode(), decision.GetReason())
	}
	if !decision.GetAllowed() {
		return exitRefused
	}
	return nil
}

func printRulesJSON(out io.Writer, rules *policy.Policy, warnings []string) error {
	report := struct {
		Preset    string                               `json:"preset"`
		Revision  string                               `json:"revision"`
		Endpoints map[contract.EndpointID]*policy.Rule `json:"endpoints"`
		Warnings  []string                             `json:"warnings"`
	}{rules.Preset, rules.Revision, map[contract.EndpointID]*policy.Rule{}, warnings}
	for _, endpoint := range contract.Endpoints() {
		report.Endpoints[endpoint.ID] = rules.Rule(endpoint.ID)
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

func printRules(out io.Writer, rules *policy.Policy, warnings []string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "preset %s, revision %s\n\nENDPOINT\tSTATE\tSCOPES\tRULES\n", rules.Preset, rules.Revision)
	for _, endpoint := range contract.Endpoints() {
		rule := rules.Rule(endpoint.ID)
		state, details := "off", rule.DisabledBy
		if rule.Enabled {
			state, details = "on", describeRule(rule)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", endpoint.ID, state, cmp.Or(strings.Join(rule.Scopes, ","), "-"), cmp.Or(details, "-"))
	}
	for _, warning := range warnings {
		fmt.Fprintln(table, "\nwarning", warning)
	}
	return table.Flush()
}

// describeRule gives what a rule restricts, as JSON.
func describeRule(rule *policy.Rule) string {
	var parts []string
	add := func(name string, value any) {
		if encoded, _ := json.Marshal(value); string(encoded) != "{}" && string(encoded) != "null" {
			parts = append(parts, name+"="+string(encoded))
		}
	}
	if paths := rule.Paths; len(paths.Allow)+len(paths.Deny) > 0 || paths.ReadOnly || paths.Symlinks == "never" {
		add("paths", paths)
	}
	add("limits", rule.Limits)
	add("params", rule.Params)
	return strings.Join(parts, " ")
}
