package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/conformance"
)

const (
	// exitUnreachable tells a target that is down from one that is wrong.
	exitUnreachable = 7
	// conformanceLifetime ends a sandbox that an interrupted run could not kill.
	conformanceLifetime = 30 * time.Minute
	tokenVariable       = "ABX_SERVER_TOKEN"
)

// conformanceRun is what the flags of `abx conformance` ask for.
type conformanceRun struct {
	*app
	target              conformance.Target
	spec                client.Spec
	junitFile, jsonFile string
}

func (a *app) conformanceCommand() *cobra.Command {
	var (
		r       = conformanceRun{app: a}
		headers = pairs{}
		only    string
	)
	command := &cobra.Command{
		Use:   "conformance [URL | ID]",
		Short: "Check that a server, a sandbox, an image or a template keeps the contract",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if (len(args) == 0) == (r.spec.Image+r.spec.Template == "") {
				return usageError(command, errors.New("name one of a URL, a sandbox, --image and --template"))
			}
			if r.target.Only, err = regexp.Compile(only); err != nil {
				return usageError(command, err)
			}
			r.target.Header = http.Header{}
			for name, value := range headers {
				r.target.Header.Set(name, value)
			}
			return r.run(command.Context(), strings.TrimSpace(command.Flags().Arg(0)))
		},
	}
	command.ValidArgsFunction = a.completeID
	flags := command.Flags()
	flags.StringVar(&r.spec.Image, "image", "", "check a new sandbox of this image")
	flags.StringVarP(&r.spec.Template, "template", "T", "", "check a new sandbox of this template")
	flags.StringVar(&r.target.Token, "token", "", "the token of a URL's server (default $"+tokenVariable+")")
	flags.VarP(headers, "header", "H", "send a header with every request")
	flags.StringVar((*string)(&r.target.Level), "level", string(conformance.Full), "base, which the Python server also keeps, or full")
	flags.StringSliceVar(&r.target.Require, "require", nil, "fail unless a case runs for every endpoint of these `groups`")
	flags.StringSliceVar(&r.target.KnownFailing, "known-failing", nil, "`cases` that are expected to fail")
	flags.StringVar(&only, "run", "", "run only the cases that match this regular `expression`")
	flags.StringVar(&r.target.Dir, "dir", "", "a `directory` on the target in which the suite may write")
	flags.StringVar(&r.target.PageURL, "page-url", "", "a page that the target's browser may open")
	flags.StringVar(&r.target.Agent, "agent", "", "a `runtime` of the agents group that may be given turns, at its model's cost")
	flags.StringVar(&r.target.TerminalURL, "terminal-url", "", "the base URL of the terminal's WebSocket, if it is another")
	flags.Var((*duration)(&r.target.Timeout), "timeout", "how long one case may take (default 2m)")
	flags.StringVar(&r.junitFile, "junit", "", "write a JUnit report to this `file`")
	flags.StringVar(&r.jsonFile, "report", "", "write a JSON report to this `file`")
	command.MarkFlagsMutuallyExclusive("image", "template")
	return command
}

func (r *conformanceRun) run(ctx context.Context, subject string) error {
	// An id is no URL, but host:port is one with its scheme forgotten.
	if name, _, qualified := strings.Cut(subject, ":"); strings.ContainsAny(subject, "/.") || qualified && name == "localhost" {
		r.target.URL, r.target.Token = subject, strings.TrimSpace(cmp.Or(r.target.Token, os.Getenv(tokenVariable)))
		return r.check(ctx)
	}
	c, err := r.client()
	if err != nil {
		return err
	}
	var sb *client.Sandbox
	if subject != "" {
		if sb, err = c.Connect(ctx, subject); err != nil {
			return err
		}
		defer sb.Close()
	} else {
		report, erase := r.progressBar()
		r.spec.Lifetime, r.spec.Progress = conformanceLifetime, report
		sb, err = c.Create(ctx, r.spec)
		if erase(); err != nil {
			return err
		}
		defer func() {
			if err := sb.Kill(ctx); err != nil {
				r.note("warning: %s lives on: %v", sb.ID(), err)
			}
		}()
	}
	return r.checkSandbox(ctx, sb)
}

// checkSandbox takes the provider's own route, so that none of the client lies between.
func (r *conformanceRun) checkSandbox(ctx context.Context, sb *client.Sandbox) error {
	name, id, _ := strings.Cut(sb.ID(), ":")
	p, err := provider.Open(name, r.config.Get)
	if err != nil {
		return err
	}
	handle, err := p.Connect(ctx, id)
	if err != nil {
		return err
	}
	if handle.Release != nil {
		defer handle.Release()
	}
	route := handle.Server
	if handle.Hosted != nil {
		route = handle.Hosted.Port(provider.ServerPort)
		// Elsewhere a sandbox is ready when it is created.
		waiting, cancel := context.WithTimeout(ctx, cmp.Or(r.target.Timeout, 2*time.Minute))
		defer cancel()
		if err := sb.WaitForPort(waiting, provider.ServerPort); err != nil {
			return err
		}
	}
	r.target.URL, r.target.Dial, r.target.Token = route.URL, route.Dial, cmp.Or(r.target.Token, handle.Token)
	maps.Copy(r.target.Header, route.Header)
	t, err := r.templateOf(ctx, name, handle.Info)
	if err != nil {
		return err
	}
	if t != nil {
		for _, smoke := range t.Smoke {
			r.target.Smoke = append(r.target.Smoke, conformance.Smoke(smoke))
		}
	}
	return r.check(ctx)
}

func (r *conformanceRun) check(ctx context.Context) error {
	r.target.Progress = func(result conformance.Result) {
		if !r.json && (result.Status == conformance.Failed || r.verbose || !r.quiet && result.Status == conformance.KnownFailure) {
			fmt.Fprintln(r.stdout, printable(strings.TrimSuffix(fmt.Sprintf("%-13s %s: %s", result.Status, result.Name, result.Message), ": ")))
		}
	}
	report, err := conformance.Check(ctx, r.target)
	switch {
	case errors.Is(err, conformance.ErrUnreachable):
		r.report(contract.ErrConnection.Errorf("%w", err).Suggest("Check the address, and that the server runs."))
		return exitStatus(exitUnreachable)
	case errors.Is(err, conformance.ErrUnauthorized):
		return contract.ErrAuthentication.Errorf("%w", err).Suggest("Set " + tokenVariable + ", or pass --token.")
	case errors.Is(err, conformance.ErrInvalidTarget):
		return contract.ErrInvalidArgument.Errorf("%w", err).Suggest("See `abx conformance --help`.")
	case err != nil:
		return err
	}
	// The files go first, so that a closed pipe does not cost the run its report.
	saveErr := r.save(report)
	if err := r.show(report, row(report.Summary())); err != nil {
		return err
	}
	if saveErr != nil {
		return saveErr
	}
	if report.Failed > 0 {
		return exitStatus(exitFailure)
	}
	return nil
}

func (r *conformanceRun) save(report *conformance.Report) error {
	if r.junitFile != "" {
		var junit bytes.Buffer
		if err := report.WriteJUnit(&junit); err != nil {
			return err
		}
		if err := os.WriteFile(r.junitFile, junit.Bytes(), 0o666); err != nil {
			return err
		}
	}
	if r.jsonFile == "" {
		return nil
	}
	asJSON, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(r.jsonFile, append(asJSON, '\n'), 0o666)
}
