package main

import (
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/cloudtemplate"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/localbuild"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/imagebuild"
	"github.com/agent-sandbox-go/abx/client/internal/resources"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

// localRepository holds the images that have not been pushed.
const localRepository = "abx-template/"

// buildFlags are those of build, deploy and install.
type buildFlags struct {
	build imagebuild.Build
	builderFlags
	// over has the settings that win over the file's.
	over    template.Template
	timeout duration
	memory  size
}

func (f *buildFlags) addTo(command *cobra.Command) {
	f.build.Args = pairs{}
	flags := command.Flags()
	flags.StringVarP(&f.build.Tag, "tag", "t", "", "the image's tag, or its whole name (default the template's version)")
	flags.StringVarP(&f.build.Dockerfile, "dockerfile", "f", "", "use this `file` in place of the directory's Dockerfile")
	flags.StringVar(&f.build.Platform, "platform", "", "build for this platform, such as linux/arm64")
	flags.Var(variables{f.build.Args}, "build-arg", "set a build argument, such as BASE; a bare name passes on your variable")
	flags.StringVar(&f.build.Target, "target", "", "build this `stage` of the Dockerfile (default the last)")
	flags.BoolVar(&f.build.NoCache, "no-cache", false, "run every step again")
	f.builderFlags.addTo(command)
	flags.StringSliceVarP(&f.over.Aliases, "alias", "a", nil, "a further `name` for the template")
	flags.IntVar(&f.over.CPUs, "cpu", 0, "limit the CPUs of its sandboxes")
	flags.Var(&f.memory, "memory", "limit their memory"+sizeUsage)
	flags.StringVar(&f.over.StartCmd, "start-cmd", "", "replace start_cmd")
	flags.StringVar(&f.over.ReadyCmd, "ready-cmd", "", "replace ready_cmd")
	flags.Var(&f.timeout, "timeout", "how long it may take")
}

// registryFlags say where an image is pushed.
type registryFlags struct{ registry, acrRegistry, acrNamespace, repository string }

func (f *registryFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.registry, "registry", "", "push to this `HOST/NAMESPACE` (default $ABX_REGISTRY)")
	flags.StringVar(&f.acrRegistry, "acr-registry", "", "the `host` of an Alibaba Cloud registry (default $ACR_REGISTRY)")
	flags.StringVar(&f.acrNamespace, "acr-namespace", "", "the `namespace` there (default $ACR_NAMESPACE)")
	flags.StringVar(&f.repository, "acr-repo", "", "the repository's `name` (default the template's)")
	command.MarkFlagsMutuallyExclusive("registry", "acr-registry")
}

// prefix returns HOST/NAMESPACE. There is no default, so that nothing is published by accident.
func (f *registryFlags) prefix() (string, error) {
	host, namespace := cmp.Or(f.acrRegistry, os.Getenv("ACR_REGISTRY")), cmp.Or(f.acrNamespace, os.Getenv("ACR_NAMESPACE"))
	prefix := cmp.Or(f.registry, os.Getenv("ABX_REGISTRY"))
	if f.acrRegistry != "" || prefix == "" && host != "" {
		prefix = path.Join(host, namespace)
	}
	prefix = strings.Trim(strings.TrimSpace(prefix), "/")
	if prefix == "" {
		return "", contract.ErrInvalidArgument.Errorf("no registry is named").Suggest("Add --registry HOST/NAMESPACE, or set ABX_REGISTRY.")
	}
	if first, _, _ := strings.Cut(prefix, "/"); !strings.ContainsAny(first, ".:") || strings.Contains(prefix, "://") {
		return "", contract.ErrInvalidArgument.Errorf("a registry must be named by its host, and %q is none", prefix).
			Suggest("Add --registry HOST/NAMESPACE, without a scheme, or --acr-registry and --acr-namespace.")
	}
	return prefix, nil
}

func (a *app) engine() imagebuild.Engine {
	if a.quiet {
		return imagebuild.Engine{Settings: a.config.Get}
	}
	return imagebuild.Engine{Settings: a.config.Get, Log: a.stderr}
}

func (a *app) buildCommand() *cobra.Command {
	var flags buildFlags
	command := &cobra.Command{Use: "build [DIR]", Short: "Build a template's image, and record it under its name", Args: cobra.MaximumNArgs(1)}
	flags.addTo(command)
	return a.configured(command, func(command *cobra.Command, _ []string) error {
		return a.buildTemplate(command.Context(), cmp.Or(command.Flags().Arg(0), "."), flags, nil)
	})
}

// deployFlags are those that deploy has beyond build's.
type deployFlags struct {
	registry registryFlags
	cloud    cloudFlags
	register bool
}

func (a *app) deployCommand() *cobra.Command {
	var (
		flags  buildFlags
		deploy deployFlags
	)
	command := &cobra.Command{
		Use: "deploy [DIR]", Short: "Build a template, push its image, and with --register make it a cloud's template", Args: cobra.MaximumNArgs(1),
		Example: "  abx template deploy greeter --registry registry.example.com/team --provider alicloud-express --register",
	}
	flags.addTo(command)
	deploy.registry.addTo(command)
	deploy.cloud.addTo(command)
	command.Flags().BoolVar(&deploy.register, "register", false, "register it with the cloud, or update the template that has its name there")
	return a.configured(command, func(command *cobra.Command, _ []string) error {
		return a.buildTemplate(command.Context(), cmp.Or(command.Flags().Arg(0), "."), flags, &deploy)
	})
}

// buildTemplate pushes and registers too, unless deploy is nil. It prints the image's name.
func (a *app) buildTemplate(ctx context.Context, dir string, flags buildFlags, deploy *deployFlags) (err error) {
	ctx, cancel := flags.timeout.limit(ctx)
	defer cancel()
	b, over := flags.build, flags.over
	over.MemoryMiB = int(flags.memory)
	t, err := a.loadForBuild(dir)
	if err != nil {
		return err
	}
	file := filepath.Join(dir, template.FileName)
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		file, dir = dir, filepath.Dir(dir)
	}
	t.Aliases = append(t.Aliases, over.Aliases...)
	t.CPUs, t.MemoryMiB = cmp.Or(over.CPUs, t.CPUs), cmp.Or(over.MemoryMiB, t.MemoryMiB)
	t.StartCmd, t.ReadyCmd = cmp.Or(over.StartCmd, t.StartCmd), cmp.Or(over.ReadyCmd, t.ReadyCmd)
	err = cmp.Or(catalog.CheckName(t.Name), resources.Check(provider.Resources{CPUs: float64(t.CPUs), MemoryMiB: int64(t.MemoryMiB)}))
	var prefix string
	if err == nil && deploy != nil {
		prefix, err = deploy.registry.prefix()
	}
	if err != nil {
		return err
	}
	if b.Dir, b.Template, b.Profile = dir, t, a.profile(); !strings.ContainsAny(b.Tag, ":/") {
		b.Tag = localRepository + strings.ToLower(t.Name) + ":" + cmp.Or(b.Tag, tagOf(t))
	}
	var repository string
	var plan *registration
	_, tag := splitImage(b.Tag)
	if deploy != nil {
		repository = prefix + "/" + cmp.Or(deploy.registry.repository, strings.ToLower(t.Name))
		if plan, err = a.planDeployment(*deploy, t, file, repository+":"+tag); err != nil {
			return err
		}
	}
	inSandboxes, err := a.localBuilder(ctx, flags.builderFlags)
	if err != nil {
		return err
	}
	var builder imagebuild.Builder = a.engine()
	if inSandboxes != nil {
		defer inSandboxes.Close() // until the template is recorded, a prune would take its image
		builder = inSandboxes
	}
	entry, shown := catalog.Entry{Template: t}, b.Tag
	if entry.Image, err = a.engine().Build(ctx, builder, b); err != nil {
		return err
	}
	if inSandboxes != nil {
		entry.Layout, shown = inSandboxes.Layout(), "oci:"+inSandboxes.Layout()
	}
	var login *cloudtemplate.Login
	if deploy != nil {
		if login, err = a.temporaryLogin(ctx, repository, deploy.cloud.acr); err != nil {
			return err
		}
		if entry, err = a.push(ctx, entry, repository, tag, login); err != nil {
			return err
		}
		shown = entry.Image
	}
	if err := a.templates().Record(entry); err != nil {
		return err
	}
	if plan != nil {
		return a.finishDeployment(ctx, plan, entry, login)
	}
	defer a.noteNextStep(entry)
	return a.show(entry, row(shown))
}

// tagOf returns a template's version as an image's tag.
func tagOf(t *template.Template) string {
	return cmp.Or(strings.TrimLeft(regexp.MustCompile(`[^\w.-]`).ReplaceAllString(t.Version, "-"), ".-"), "latest")
}

// loadForBuild takes a directory with only a Dockerfile for a template of its name.
func (a *app) loadForBuild(dir string) (*template.Template, error) {
	_, noFile := os.Lstat(filepath.Join(dir, template.FileName))
	others, _ := filepath.Glob(filepath.Join(dir, "[tT]emplate.*"))
	if _, err := os.Stat(filepath.Join(dir, catalog.Dockerfile)); err == nil && noFile != nil && len(others) == 0 {
		a.note("warning: %s has no %s, so the template has the defaults", dir, template.FileName)
		return template.New(nameAfter(dir)), nil
	}
	return a.loadTemplate(dir)
}

func (a *app) noteNextStep(entry catalog.Entry) {
	name := a.config.Get(contract.ConfigProvider)
	switch {
	case !slices.Contains([]string{"e2b", "alicloud-express"}, name):
		a.note("Next: abx create --template %s", entry.Template.Name)
	case !entry.Pushed:
		a.note("Next: abx template deploy, since %s takes images from a registry", name)
	default:
		a.note("Next: abx template create %s --name %s, or deploy again with --register", entry.Image, entry.Template.Name)
	}
}

// splitImage returns the last part of an image's repository, and its tag.
func splitImage(reference string) (name, tag string) {
	name, tag, _ = strings.Cut(path.Base(reference), ":")
	return name, cmp.Or(tag, "latest")
}

func (a *app) pushCommand() *cobra.Command {
	var (
		registry registryFlags
		acr      acrFlags
	)
	command := &cobra.Command{Use: "push IMAGE", Short: "Push an image, or a built template's, to a registry", Args: cobra.ExactArgs(1)}
	registry.addTo(command)
	acr.addTo(command)
	return a.configured(command, func(command *cobra.Command, args []string) error {
		prefix, err := registry.prefix()
		if err != nil {
			return err
		}
		entry, err := a.templates().Resolve(args[0])
		if err != nil {
			return err
		}
		name, tag := splitImage(args[0])
		isTemplate := entry.Image != ""
		if isTemplate {
			name, tag = strings.ToLower(entry.Template.Name), tagOf(entry.Template)
		} else {
			entry.Image = args[0]
		}
		repository := prefix + "/" + cmp.Or(registry.repository, name)
		login, err := a.temporaryLogin(command.Context(), repository, acr)
		if err != nil {
			return err
		}
		if entry, err = a.push(command.Context(), entry, repository, tag, login); err != nil {
			return err
		}
		if isTemplate {
			if err := a.templates().Record(entry); err != nil {
				return err
			}
		}
		return a.show(map[string]string{"image": entry.Image}, row(entry.Image))
	})
}

// push sends an entry's image from where it was built, and returns the entry that names the pushed one.
// Without a login it uses that of `docker login`.
func (a *app) push(ctx context.Context, entry catalog.Entry, repository, tag string, login *cloudtemplate.Login) (_ catalog.Entry, err error) {
	auth := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	if login != nil {
		auth = remote.WithAuth(&authn.Basic{Username: login.User, Password: login.Password})
	}
	switch {
	case entry.Layout != "":
		entry.Image, err = localbuild.Push(ctx, entry.Layout, repository+":"+tag, auth)
	case login != nil:
		entry.Image, err = a.pushFromEngine(ctx, entry.Image, repository+":"+tag, auth)
	default:
		entry.Image, err = a.engine().Push(ctx, entry.Image, repository, tag)
	}
	entry.Pushed = true
	return entry, err
}
