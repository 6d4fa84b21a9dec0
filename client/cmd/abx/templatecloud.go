package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/cloudtemplate"
	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/resources"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

// defaultCloudWait is how long a cloud may take over a build, unless --timeout says otherwise.
const defaultCloudWait = 10 * time.Minute

// cloudFlags are those with which create and deploy register a template.
type cloudFlags struct {
	cloudtemplate.AlibabaOptions
	acr       acrFlags
	sendLogin bool
}

func addAccountFlags(command *cobra.Command) {
	command.Flags().StringP("region", "r", "", "the Alibaba Cloud region")
	command.Flags().String("team-id", "", "the Alibaba Cloud team (default the account's only one)")
}

func (f *cloudFlags) addTo(command *cobra.Command) {
	addAccountFlags(command)
	f.acr.addTo(command)
	flags := command.Flags()
	flags.BoolVar(&f.sendLogin, "send-login", false, "give the cloud your docker login for the image's registry, so that it can pull a private image")
	flags.IntVar(&f.Generation, "generation", 0, "on Alibaba Cloud, the kind of machine: 1 or 2 (default 2 with a start command)")
	flags.Var((*size)(&f.DiskMiB), "disk-size", "on Alibaba Cloud, the disk"+sizeUsage)
	flags.BoolVar(&f.InjectEnvd, "envd-inject", false, "have Alibaba Cloud add its envd to a copy of an image that lacks it")
	flags.StringVar(&f.TargetImage, "target-image", "", "the `name` of that copy (default a new tag beside the image)")
	flags.StringVar(&f.Network.VPC, "vpc-id", "", "the `VPC` through which Alibaba Cloud reaches the registry")
	flags.StringVar(&f.Network.VSwitch, "vswitch-id", "", "its `vSwitch`")
	flags.StringVar(&f.Network.SecurityGroup, "security-group-id", "", "its security `group`")
	flags.BoolVar(&f.Replace, "force", false, "on Alibaba Cloud, delete a template of this name that is of another generation")
	flags.BoolP("yes", "y", false, "has no effect: nothing is asked")
}

// registration is a template on its way to a cloud.
type registration struct {
	cloud   cloudtemplate.Cloud
	request cloudtemplate.Request
}

// planRegistration finds, before anything is built or pushed, what would keep the cloud from taking a template.
// hasCommands says that its image has named commands. file is its YAML, if it has one.
func (a *app) planRegistration(f cloudFlags, t *template.Template, file, image string, hasCommands bool) (*registration, error) {
	cloud, err := cloudtemplate.Open(a.config.Get)
	if err != nil {
		return nil, err
	}
	request := cloudtemplate.Request{
		Name: t.Name, Image: image, CPUs: t.CPUs, MemoryMiB: t.MemoryMiB, StartCmd: t.StartCmd, ReadyCmd: t.ReadyCmd, AlibabaOptions: f.AlibabaOptions,
	}
	request.RegistryInstance = f.acr.instance
	// A cloud runs only the start command, and named commands need the server.
	if hasCommands && t.StartCmd == "" {
		request.StartCmd = "agent-sandbox-server serve --port 9000"
		if _, err := os.Stat(filepath.Join(filepath.Dir(file), catalog.PythonCommands)); err == nil {
			request.StartCmd += " --commands '" + strings.ReplaceAll(path.Join(cmp.Or(t.Workdir, a.profile().Workdir), catalog.PythonCommands), "'", `'\''`) + "'"
		}
		request.ReadyCmd = cmp.Or(t.ReadyCmd, "agent-sandbox-server healthcheck --port 9000")
	}
	reference, err := name.ParseReference(image)
	if err != nil {
		return nil, contract.ErrInvalidArgument.Errorf("%q is not the name of an image in a registry", image).Suggest("Push it first, with `abx template push`.")
	}
	registry, isAlibaba := reference.Context().Registry, a.config.Get(contract.ConfigProvider) == cloudtemplate.Alibaba
	// A template that states no generation has 1 too, and that leaves the choice open.
	if text, _ := os.ReadFile(file); isAlibaba && (t.Generation > 1 || regexp.MustCompile(`(?mi)^\x{feff}?generation\s*:`).Match(text)) {
		request.Generation = cmp.Or(request.Generation, t.Generation)
	}
	// Alibaba Cloud learns nothing from a login for its own registry. Any other goes only on request.
	if region, _ := cloudtemplate.RegistryRegion(registry.RegistryStr()); f.sendLogin || isAlibaba && region != "" {
		if request.Login, err = storedLogin(registry); err != nil {
			return nil, err
		} else if request.Login == nil && f.sendLogin {
			return nil, contract.ErrAuthentication.Errorf("there is no password for %s to send", registry).Suggest("Run `docker login " + registry.String() + "`.")
		}
	}
	if t.Policy != nil && (isAlibaba || a.config.Get(contract.ConfigE2BBaseURL) == "") {
		a.note("warning: the policy binds only abx's server; the cloud's envd, which runs commands and moves files there, does not obey it")
	}
	return &registration{cloud, request}, cloud.Check(request)
}

// register gives a temporary login, which may be nil, only to the cloud that issued it.
func (a *app) register(ctx context.Context, r *registration, temporary *cloudtemplate.Login) (cloudtemplate.Template, error) {
	if temporary != nil && a.config.Get(contract.ConfigProvider) == cloudtemplate.Alibaba {
		r.request.Login = temporary
	}
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultCloudWait)
		defer cancel()
	}
	a.note("Registering %s as %s", r.request.Image, r.request.Name)
	made, err := cloudtemplate.Register(ctx, r.cloud, r.request, func(t cloudtemplate.Template) { a.note("%s: %s", t.ID, t.State) })
	if err == nil {
		a.note("%s is ready. Next: abx create --provider %s --template %s", made.ID, a.config.Get(contract.ConfigProvider), r.request.Name)
	}
	return made, err
}

func (a *app) templateCreateCommand() *cobra.Command {
	var (
		cloud   cloudFlags
		t       = template.New("")
		memory  size
		timeout duration
	)
	command := &cobra.Command{
		Use: "create IMAGE", Short: "Register an image that is in a registry as a cloud's template", Args: cobra.ExactArgs(1),
		Example: "  abx template create registry.example.com/team/greeter:1 --name greeter --provider alicloud-express",
	}
	flags := command.Flags()
	flags.StringVarP(&t.Name, "name", "n", "", "the template's name; one that has it is updated")
	flags.IntVar(&t.CPUs, "cpu", 0, "the CPUs of its sandboxes")
	flags.Var(&memory, "memory", "their memory"+sizeUsage)
	flags.StringVar(&t.StartCmd, "start-cmd", "", "a shell command that starts with each")
	flags.StringVar(&t.ReadyCmd, "ready-cmd", "", "a shell command that succeeds once it is ready")
	flags.Var(&timeout, "timeout", "how long to wait for the cloud (default 10m)")
	cloud.addTo(command)
	_ = command.MarkFlagRequired("name")
	return a.configured(command, func(command *cobra.Command, args []string) error {
		ctx, cancel := timeout.limit(command.Context())
		defer cancel()
		t.MemoryMiB = int(memory)
		if err := cmp.Or(catalog.CheckName(t.Name), resources.Check(provider.Resources{CPUs: float64(t.CPUs), MemoryMiB: int64(memory)})); err != nil {
			return err
		}
		plan, err := a.planRegistration(cloud, t, "", strings.TrimSpace(args[0]), false)
		if err != nil {
			return err
		}
		login, err := a.temporaryLogin(ctx, plan.request.Image, cloud.acr)
		if err != nil {
			return err
		}
		made, err := a.register(ctx, plan, login)
		if err != nil {
			return err
		}
		return a.show(made, row(made.ID))
	})
}

// planDeployment returns nil where deploy ends with the push.
func (a *app) planDeployment(f deployFlags, t *template.Template, file, image string) (*registration, error) {
	// A script that only pushes must never replace a cloud's template. Any flag for the cloud says that more was meant.
	if !f.register && f.cloud == (cloudFlags{acr: f.cloud.acr}) {
		return nil, nil
	}
	hasCommands := false
	for _, commands := range []string{catalog.PythonCommands, catalog.GoCommands} {
		if _, err := os.Stat(filepath.Join(filepath.Dir(file), commands)); err == nil {
			hasCommands = true
		}
	}
	return a.planRegistration(f.cloud, t, file, image, hasCommands)
}

// finishDeployment registers an image that has been pushed.
func (a *app) finishDeployment(ctx context.Context, plan *registration, pushed catalog.Entry, login *cloudtemplate.Login) error {
	// E2B reuses what it has built from the same name. Alibaba Cloud is known only to take a tag.
	if a.config.Get(contract.ConfigProvider) == cloudtemplate.E2B {
		plan.request.Image = pushed.Image
	}
	made, err := a.register(ctx, plan, login)
	if err != nil {
		return err
	}
	return a.show(struct {
		catalog.Entry
		TemplateID string `json:"template_id"`
	}{pushed, made.ID}, row(pushed.Image))
}

// alsoInCloud gives list, info or delete the flag that turns it to the cloud's templates.
func (a *app) alsoInCloud(command *cobra.Command) *cobra.Command {
	inCloud := command.Flags().Bool("official-api", false, "the templates that the cloud has, and not this machine's")
	addAccountFlags(command)
	command.Example = strings.TrimRight("  abx template "+command.Use, " ") + " --official-api --provider alicloud-express"
	onThisMachine := command.RunE
	return a.configured(command, func(command *cobra.Command, args []string) error {
		if !*inCloud {
			return onThisMachine(command, args)
		}
		cloud, err := cloudtemplate.Open(a.config.Get)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			all, err := cloud.List(command.Context())
			if err != nil {
				return err
			}
			return a.show(all, cloudTemplateRows(all...)...)
		}
		found, err := cloudtemplate.Find(command.Context(), cloud, strings.TrimSpace(args[0]))
		if err != nil {
			return err
		} else if command.Name() != "delete" {
			return a.show(found, cloudTemplateRows(found)...)
		}
		yes, _ := command.Flags().GetBool("yes")
		if err := a.confirm(yes, printable(fmt.Sprintf("Delete the template %s (%s) from the cloud?", found.Name, found.ID))); err != nil {
			return err
		}
		if err := cloud.Delete(command.Context(), found.ID); err != nil {
			return err
		}
		return a.show([]string{found.ID}, row(found.ID))
	})
}

func cloudTemplateRows(templates ...cloudtemplate.Template) [][]string {
	rows := [][]string{row("ID", "NAME", "STATE", "REASON")}
	for _, t := range templates {
		rows = append(rows, row(t.ID, t.Name, t.State, t.Reason))
	}
	return rows
}
