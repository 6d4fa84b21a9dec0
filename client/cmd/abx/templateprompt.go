package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/author"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/localbuild"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/imagebuild"
	"github.com/agent-sandbox-go/abx/client/internal/localstate"
	"github.com/agent-sandbox-go/abx/client/internal/wholefile"
	"github.com/agent-sandbox-go/abx/client/provider/local"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	maxDescriptionBytes = 64 << 10
	maxPromptAttempts   = 10
	draftBuildTimeout   = 15 * time.Minute
	draftCheckTimeout   = 2 * time.Minute
	draftLifetime       = 10 * time.Minute
	// dirSuffix ends a directory that the model has named. Otherwise it could be node_modules, or
	// a Python package, which programs that are run beside it would load.
	dirSuffix = "-template"
)

// promptFlags are those of `template init` that have a model write the template.
type promptFlags struct {
	description, base string
	attempts          int
	network           client.Network
}

func (f *promptFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.description, "prompt", "", "have a model write the template from this `description`; see abx config init --llm")
	flags.StringVar(&f.base, "base", "", "with --prompt, the `image` to start from (default one of Docker's official images)")
	flags.IntVar(&f.attempts, "attempts", 4, "with --prompt, how many answers the model may give")
	addNetworkFlags(command, &f.network)
	for _, other := range []string{"type", "from", "adopt", "list"} {
		command.MarkFlagsMutuallyExclusive("prompt", other)
	}
	command.PreRunE = func(command *cobra.Command, _ []string) error {
		for _, name := range []string{"base", "attempts", "no-network", "allow", "deny", "host-port"} {
			if flags.Changed(name) && !flags.Changed("prompt") {
				return usageError(command, fmt.Errorf("--%s goes only with --prompt", name))
			}
		}
		switch {
		case flags.Changed("prompt") && strings.TrimSpace(f.description) == "", len(f.description) > maxDescriptionBytes:
			return usageError(command, errors.New("--prompt takes a description, of 64 KiB at most"))
		case f.attempts < 1 || f.attempts > maxPromptAttempts:
			return usageError(command, fmt.Errorf("--attempts must be from 1 to %d", maxPromptAttempts))
		}
		return refuseEmptyRules(command, f.network)
	}
}

// promptRun is one `template init --prompt`.
type promptRun struct {
	*app
	promptFlags
	// dir and name are empty while they are left to the model.
	dir, name     string
	force, dryRun bool

	builder   *localbuild.Builder
	sandboxes *client.Client
	// built is the last draft that was built.
	built catalog.Entry
}

func (r *promptRun) run(ctx context.Context) error {
	if r.dir != "" {
		r.name = cmp.Or(r.name, nameAfter(r.dir))
	}
	if r.dir = cmp.Or(r.dir, r.name); r.dir != "" {
		if err := catalog.CheckName(r.name); err != nil {
			return contract.AsError(err).Suggest("Give another with --name.")
		}
		if taken := r.whatIsTaken(r.dir, r.name); taken != "" && !r.force {
			return contract.ErrAlreadyExists.Errorf("%s", taken).Suggest("Choose another directory or --name, or add --force to replace it.")
		}
	}
	model, err := author.OpenModel(r.config.Get)
	if err != nil {
		return err
	}
	job := author.Job{Description: r.description, Name: r.name, Profile: r.profile(), Attempts: r.attempts, Try: r.try, Ask: r.relayQuestion, Note: r.note}
	if job.Base = cmp.Or(strings.TrimSpace(r.base), job.Profile.Base); strings.HasPrefix(job.Base, ".") {
		if job.Base, err = filepath.Abs(job.Base); err != nil { // in a Dockerfile it would start at the template
			return err
		}
	}
	if err := r.openSandboxes(ctx); err != nil {
		return err
	}
	r.builder, err = localbuild.Open(ctx, localbuild.Options{
		Settings: r.config.Get, Network: r.network, Warn: r.warn, CheckImage: job.CheckImage, NoCacheMounts: true,
	})
	if err != nil {
		return err
	}
	defer r.builder.Close() // until the template is recorded, a prune would take its image
	draft, err := author.Write(ctx, model, job)
	if err != nil {
		return err
	}
	return r.keep(draft)
}

// whatIsTaken says what a template of this name in dir would replace, if anything.
func (r *promptRun) whatIsTaken(dir, name string) string {
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, os.ErrNotExist) {
		return dir + " exists already, and is not an empty directory"
	}
	if entry, err := r.templates().Resolve(name); err != nil || entry.Path != "" {
		return "there is a template named " + name + " already"
	}
	return ""
}

// openSandboxes also creates one, so that the model is not paid to mend a machine that cannot.
func (r *promptRun) openSandboxes(ctx context.Context) error {
	if err := localstate.Supported(); err != nil {
		return contract.ErrFeatureNotSupported.Errorf("--prompt tries what the model writes in local sandboxes, which need Linux").
			Suggest("Run it on Linux, or leave --prompt out.")
	}
	p, err := local.New(local.Options{Home: r.config.Get(contract.ConfigHome), ServerBinary: r.config.Get(contract.ConfigServerBinary)})
	if err != nil {
		return err
	}
	if r.sandboxes, err = client.New(client.Options{Provider: p, Settings: r.config.Get, Warn: r.warn}); err != nil {
		return err
	}
	sb, err := r.sandboxes.Create(ctx, client.Spec{Template: catalog.BaseTemplate, Network: r.network})
	if err != nil {
		return err
	}
	return sb.Kill(context.WithoutCancel(ctx))
}

func (r *promptRun) relayQuestion(ctx context.Context, question string) (string, error) {
	if _, ok := terminalOf(r.stdin); !ok || r.ci {
		return "", contract.ErrDescriptionUnclear.Errorf("the model asks: %s", question)
	}
	answer, err := r.ask(ctx, "The model asks: "+question+"\n> ", false)
	return cmp.Or(answer, "Choose for me."), err
}

// try builds a draft from a directory that holds nothing else, and runs it.
func (r *promptRun) try(ctx context.Context, draft *author.Draft) error {
	t := draft.Template
	// Even --force does not let the model choose what is replaced.
	if r.dir == "" && r.whatIsTaken(t.Name+dirSuffix, t.Name) != "" {
		return author.Fault("the name " + t.Name + " is taken: choose another")
	}
	scratch, err := os.MkdirTemp("", "abx-draft")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := writeInside(scratch, draft.Files); err != nil {
		return err
	}
	blame := func(step string, err error) error {
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		return author.Fault(step + ": " + strings.ReplaceAll(contract.AsError(err).Message, scratch, "."))
	}

	r.note("Building %s", t.Name)
	building, cancel := context.WithTimeout(ctx, draftBuildTimeout)
	defer cancel()
	build := imagebuild.Build{Dir: scratch, Template: t, Profile: r.profile(), Tag: localRepository + strings.ToLower(t.Name) + ":" + tagOf(t)}
	image, err := r.engine().Build(building, r.builder, build)
	if err != nil {
		return blame("the build", err)
	}
	r.built = catalog.Entry{Template: t, Image: image, Layout: r.builder.Layout()}

	r.note("Checking it with: %s", draft.Check)
	sb, err := r.sandboxes.Create(ctx, client.Spec{Image: "oci:" + r.built.Layout, Network: r.network, Lifetime: draftLifetime})
	if err != nil {
		return blame("starting the sandbox", err)
	}
	defer func() { _ = sb.Kill(context.WithoutCancel(ctx)) }() // or it ends with its lifetime
	checking, cancel := context.WithTimeout(ctx, draftCheckTimeout)
	defer cancel()
	result, err := sb.Shell(checking, draft.Check)
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("it ended with status %d\n%s%s", result.ExitCode, result.Stdout, result.Stderr)
	}
	if err != nil || len(t.Smoke) == 0 {
		return blame("the check", err)
	}
	return blame("the smoke list", r.runSmokeList(checking, sb))
}

func (r *promptRun) runSmokeList(ctx context.Context, sb *client.Sandbox) error {
	var said strings.Builder
	suite := conformanceRun{app: &app{stdout: &said, stderr: &said, config: r.config, log: r.log}}
	suite.target.Header, suite.target.Only = map[string][]string{}, regexp.MustCompile("^smoke/")
	err := suite.checkSandbox(ctx, sb)
	if errors.As(err, new(exitStatus)) {
		return errors.New(said.String())
	}
	return err
}

// keep writes the draft that worked, and records its image.
func (r *promptRun) keep(draft *author.Draft) error {
	dir := cmp.Or(r.dir, draft.Template.Name+dirSuffix)
	var paths []string
	for _, name := range slices.Sorted(maps.Keys(draft.Files)) {
		paths = append(paths, filepath.Join(dir, name))
	}
	if !r.dryRun {
		if err := writeInside(dir, draft.Files); err != nil {
			return err
		}
		if err := r.templates().Record(r.built); err != nil {
			return err
		}
		defer r.noteNextStep(r.built)
	}
	return r.show(paths, column(paths)...)
}

// writeInside follows no link out of dir.
func writeInside(dir string, files map[string]string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, content := range files {
		if err := root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			return err
		}
		parent, err := root.OpenRoot(filepath.Dir(name))
		if err != nil {
			return err
		}
		if err := errors.Join(wholefile.WriteIn(parent, filepath.Base(name), strings.NewReader(content), 0o644), parent.Close()); err != nil {
			return err
		}
	}
	return nil
}
