package cloudtemplate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	defaultCPUs, defaultMemoryMiB = 2, 2048
	apiVersion                    = "2026-05-09"
	maxPages                      = 1000
)

// AlibabaOptions are the part of a [Request] that only Alibaba Cloud has.
type AlibabaOptions struct {
	// Generation is the kind of machine. Zero means 2 with a start or ready command, and otherwise 1.
	Generation int
	DiskMiB    int64
	// InjectEnvd has the cloud add its envd to a copy of the image, which it pushes as TargetImage.
	InjectEnvd  bool
	TargetImage string
	// RegistryInstance is the id of an Enterprise Edition registry, and Network is how the cloud reaches it.
	RegistryInstance string
	Network          RegistryNetwork
	// Replace deletes a template of this name and another generation, which cannot be updated.
	Replace bool
}

// RegistryNetwork is a private network in which a registry is.
type RegistryNetwork struct {
	VPC           string `json:"vpcId,omitempty"`
	VSwitch       string `json:"vSwitchId,omitempty"`
	SecurityGroup string `json:"securityGroupId,omitempty"`
}

// The bodies of the FCSandbox API, as the vendor's generated SDKs have them.
type (
	templateInput struct {
		Name    string        `json:"name,omitempty"`
		TeamID  string        `json:"teamID,omitempty"`
		Runtime runtimeConfig `json:"runtimeConfig"`
		Build   buildConfig   `json:"buildConfig,omitzero"`
	}
	runtimeConfig struct {
		CPU     int           `json:"cpu"`
		Memory  int           `json:"memorySize"`
		Disk    int64         `json:"diskSize,omitempty"`
		Sandbox sandboxConfig `json:"sandboxConfig"`
	}
	sandboxConfig struct {
		imageSource
		Generation int    `json:"generation,omitempty"`
		Start      string `json:"startCommand,omitempty"`
		Ready      string `json:"readyCommand,omitempty"`
	}
	imageSource struct {
		Image    string `json:"image"`
		Type     string `json:"registryType,omitempty"`
		Instance string `json:"acrInstanceId,omitempty"`
		Registry struct {
			Auth struct {
				User     string `json:"userName"`
				Password string `json:"password"`
			} `json:"authConfig,omitzero"`
			Network RegistryNetwork `json:"networkConfig,omitzero"`
		} `json:"registryConfig,omitzero"`
	}
	buildConfig struct {
		Inject struct {
			Enabled bool `json:"enabled"`
		} `json:"envdInject"`
		Copy struct {
			Enabled bool `json:"enabled"`
			imageSource
		} `json:"copy"`
	}
	templateReply struct {
		TemplateID, Name string
		Status           struct {
			State  string
			Reason struct{ Message string }
		}
		RuntimeConfig struct{ SandboxConfig struct{ Generation int } }
	}
)

func (r templateReply) template() Template {
	return Template{r.TemplateID, r.Name, strings.ToLower(r.Status.State), r.Status.Reason.Message}
}

type alibaba struct {
	openAPI
	team string
}

func openAlibaba(settings provider.Settings) (Cloud, error) {
	base := cmp.Or(settings(contract.ConfigTemplateAPIURL), "https://fcsandbox."+settings(contract.ConfigRegion)+".aliyuncs.com")
	api, err := newOpenAPI(settings, base+"/pop/"+apiVersion, apiVersion)
	if err != nil {
		return nil, err
	}
	return &alibaba{api, settings(contract.ConfigTeamID)}, nil
}

func (r Request) generation() int {
	if r.Generation == 0 && r.StartCmd+r.ReadyCmd != "" {
		return 2
	}
	return cmp.Or(r.Generation, 1)
}

func (*alibaba) Check(r Request) error {
	switch {
	case r.generation() != 1 && r.generation() != 2, r.DiskMiB < 0:
		return contract.ErrInvalidArgument.Errorf("the generation must be 1 or 2, and the disk's size cannot be negative")
	case r.generation() == 1 && r.StartCmd+r.ReadyCmd != "":
		return contract.ErrInvalidArgument.Errorf("generation 1 takes no start or ready command, and named commands need one").Suggest("Add --generation 2.")
	case r.TargetImage != "" && (!r.InjectEnvd || r.TargetImage == r.Image):
		return contract.ErrInvalidArgument.Errorf("--target-image goes with --envd-inject, and must differ from the image")
	}
	return nil
}

// findTeam never guesses between teams: a template in the wrong one would be missing for the API key.
func (c *alibaba) findTeam(ctx context.Context) error {
	if c.team != "" {
		return nil
	}
	var reply struct {
		Teams []struct{ TeamID, TeamName string }
	}
	if err := c.call(ctx, "ListTeams", http.MethodGet, "/teams", nil, nil, &reply); err != nil {
		return err
	}
	if len(reply.Teams) == 1 {
		c.team = reply.Teams[0].TeamID
		return nil
	}
	var teams []string
	for _, team := range reply.Teams {
		teams = append(teams, team.TeamID+" ("+team.TeamName+")")
	}
	return contract.ErrConfig.Errorf("no team is chosen, and the account has these in the region: %s", cmp.Or(strings.Join(teams, ", "), "none")).
		Suggest("Name the team of your API key with --team-id, or `abx config set team_id`.")
}

func inputOf(r Request) templateInput {
	source := imageSource{Image: r.Image, Instance: r.RegistryInstance}
	if source.Registry.Network = r.Network; r.Login != nil {
		source.Registry.Auth.User, source.Registry.Auth.Password = r.Login.User, r.Login.Password
	}
	if r.RegistryInstance != "" {
		source.Type = "acree"
	}
	input := templateInput{Runtime: runtimeConfig{
		CPU: cmp.Or(r.CPUs, defaultCPUs), Memory: cmp.Or(r.MemoryMiB, defaultMemoryMiB), Disk: r.DiskMiB,
		Sandbox: sandboxConfig{imageSource: source, Start: r.StartCmd, Ready: r.ReadyCmd},
	}}
	if r.InjectEnvd { // the cloud injects only into a copy
		repository, _, _ := strings.Cut(r.Image, "@")
		if strings.Contains(path.Base(repository), ":") {
			repository = repository[:strings.LastIndexByte(repository, ':')]
		}
		source.Image = cmp.Or(r.TargetImage, repository+":envd-"+strings.ToLower(rand.Text()[:8]))
		input.Build.Inject.Enabled, input.Build.Copy.Enabled, input.Build.Copy.imageSource = true, true, source
	}
	return input
}

func (c *alibaba) Submit(ctx context.Context, r Request) (func(context.Context) (Template, error), error) {
	if err := c.findTeam(ctx); err != nil {
		return nil, err
	}
	id, err := c.create(ctx, r)
	if errors.Is(err, contract.ErrConflict) {
		id, err = c.update(ctx, r)
	}
	return func(ctx context.Context) (Template, error) {
		var reply templateReply
		err := c.onTemplate(ctx, "GetTemplate", http.MethodGet, id, nil, &reply)
		return reply.template(), err
	}, err
}

func (c *alibaba) create(ctx context.Context, r Request) (id string, err error) {
	input := inputOf(r)
	input.Name, input.TeamID, input.Runtime.Sandbox.Generation = r.Name, c.team, r.generation()
	var made templateReply
	if err = c.call(ctx, "CreateTemplate", http.MethodPost, "/templates", nil, input, &made); err == nil && made.TemplateID == "" {
		err = contract.ErrProtocol.Errorf("the reply to CreateTemplate has no id")
	}
	return made.TemplateID, err
}

func (c *alibaba) update(ctx context.Context, r Request) (id string, err error) {
	existing, err := Find(ctx, c, r.Name)
	if err != nil {
		return "", err
	}
	var details templateReply
	if err := c.onTemplate(ctx, "GetTemplate", http.MethodGet, existing.ID, nil, &details); err != nil {
		return "", err
	}
	switch generation := details.RuntimeConfig.SandboxConfig.Generation; {
	case generation == 0 || generation == r.generation():
		return existing.ID, c.onTemplate(ctx, "UpdateTemplate", http.MethodPut, existing.ID, inputOf(r), nil)
	case !r.Replace:
		return "", contract.ErrConflict.Errorf("the cloud's template %s is of generation %d, which an update cannot change", r.Name, generation).
			Suggest("Choose another name, give that --generation, or add --force to delete it and create it anew.")
	}
	if err := c.Delete(ctx, existing.ID); err != nil {
		return "", err
	}
	return c.create(ctx, r)
}

func (c *alibaba) onTemplate(ctx context.Context, action, method, id string, body, reply any) error {
	return c.call(ctx, action, method, "/templates/"+escape(id), url.Values{"teamID": {c.team}}, body, reply)
}

func (c *alibaba) List(ctx context.Context) ([]Template, error) {
	if err := c.findTeam(ctx); err != nil {
		return nil, err
	}
	all, query := []Template{}, url.Values{"teamID": {c.team}, "maxResults": {"100"}}
	for range maxPages {
		var page struct {
			Templates []templateReply
			NextToken string
		}
		if err := c.call(ctx, "ListTemplates", http.MethodGet, "/templates", query, nil, &page); err != nil {
			return nil, err
		}
		for _, reply := range page.Templates {
			all = append(all, reply.template())
		}
		if query.Set("nextToken", page.NextToken); page.NextToken == "" {
			return all, nil
		}
	}
	return nil, contract.ErrProtocol.Errorf("the list of templates has more than %d pages", maxPages)
}

func (c *alibaba) Delete(ctx context.Context, id string) error {
	if err := c.findTeam(ctx); err != nil {
		return err
	}
	return c.onTemplate(ctx, "DeleteTemplate", http.MethodDelete, id, nil, nil)
}
