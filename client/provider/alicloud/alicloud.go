// Package alicloud runs sandboxes on Alibaba Cloud, as the provider
// alicloud-express. The client package imports it, so that setting is all it takes.
//
// Its sandboxes run an envd of the cloud's, not abx-server. There a cut
// connection is an error, a kill reaches only a command's first process, and an
// interrupted write leaves part of a file.
package alicloud

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	name = "alicloud-express"
	// listingLag is the two seconds for which a new sandbox has been seen to be missing from
	// the listing, and one to spare.
	listingLag = 3 * time.Second
)

func init() {
	provider.Register(name, open)
	template.RegisterProfile(name, profile)
}

// Options configure the provider. An empty field is taken from the user's configuration.
type Options struct {
	// APIKey is a key from the cloud's console. It belongs to one region.
	APIKey string
	// AccessKeyID and AccessKeySecret are not used: the sandbox service takes only an API key.
	AccessKeyID, AccessKeySecret string
	Region                       string
	// BaseURL and Domain follow from the region, unless BaseURL is given.
	BaseURL, Domain string
}

// New returns the provider. It is also a [provider.Pauser].
func New(options Options) (provider.Provider, error) {
	configuration, err := config.Load(config.Sources{Override: func(key string) string {
		return map[string]string{
			contract.ConfigSandboxAPIKey: options.APIKey, contract.ConfigAccessKeyID: options.AccessKeyID, contract.ConfigAccessKeySecret: options.AccessKeySecret,
			contract.ConfigRegion: options.Region, contract.ConfigSandboxBaseURL: options.BaseURL, contract.ConfigSandboxDomain: options.Domain,
		}[key]
	}})
	if err != nil {
		return nil, err
	}
	return open(configuration.Get)
}

type cloud struct{ *e2bapi.Plane }

func open(settings provider.Settings) (provider.Provider, error) {
	key := settings(contract.ConfigSandboxAPIKey)
	if key == "" {
		return nil, noKey(settings)
	}
	c := cloud{&e2bapi.Plane{
		ProviderName:   name,
		BaseURL:        settings(contract.ConfigSandboxBaseURL),
		Domain:         settings(contract.ConfigSandboxDomain),
		HTTP:           e2bapi.NewHTTP(settings),
		Credentials:    http.Header{"Authorization": {"Bearer " + key}},
		ListingLag:     listingLag,
		OwnMetadata:    []string{"fcSessionDetails", "fcSessionID", "functionName", "instanceID"},
		PortsNeedToken: true,
		Dialect:        dialect,
		EnvdUser:       "user",
	}}
	c.Page = c.page
	return c, nil
}

func noKey(settings provider.Settings) error {
	const remedy = "Create an API key for your region in the cloud's console. Set ABX_SANDBOX_API_KEY to it, or run `abx config set sandbox_api_key`."
	if settings(contract.ConfigAccessKeyID) != "" || settings(contract.ConfigAccessKeySecret) != "" {
		return contract.ErrInvalidAPIKey.Errorf("the %s provider needs an API key, and cannot use an access key pair", name).Suggest(remedy)
	}
	return contract.ErrInvalidAPIKey.Errorf("the %s provider has no API key", name).Suggest(remedy)
}

// dialect tells the two generations of envd apart. An unknown version is the newer.
func dialect(version string) provider.Dialect {
	var major, minor int
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d", &major, &minor); err == nil && major == 0 && minor < 6 {
		return provider.DialectLegacyJSON
	}
	return provider.DialectJSON
}

// listing is an array, bare or under one of two names.
type listing []e2bapi.Sandbox

func (l *listing) UnmarshalJSON(data []byte) error {
	var wrapped struct{ Data, Sandboxes []e2bapi.Sandbox }
	if data[0] != '{' {
		return json.Unmarshal(data, (*[]e2bapi.Sandbox)(l))
	}
	err := json.Unmarshal(data, &wrapped)
	*l = append(wrapped.Data, wrapped.Sandboxes...)
	return err
}

// page counts by offset. The cloud has no filter on metadata.
func (c cloud) page(ctx context.Context, query url.Values, token string) ([]e2bapi.Sandbox, string, error) {
	offset, _ := strconv.Atoi(token)
	var page listing
	query = url.Values{"limit": query["limit"], "offset": {strconv.Itoa(offset)}}
	_, err := c.Do(ctx, e2bapi.Call{Method: http.MethodGet, Path: "/sandboxes", Query: query, Reply: &page, NotFound: contract.ErrRegionUnavailable})
	if err != nil || len(page) < e2bapi.PageSize {
		return page, "", err
	}
	return page, strconv.Itoa(offset + len(page)), nil
}

func (cloud) Name() string { return name }

// Features leaves out limits and network rules, since nothing shows that the cloud enforces them.
func (cloud) Features() []provider.Feature {
	return []provider.Feature{provider.FeaturePause, provider.FeatureVolumes, provider.FeatureGPU}
}

func (c cloud) Create(ctx context.Context, spec provider.Spec) (*provider.Handle, error) {
	if err := spec.Check(c); err != nil {
		return nil, err
	}
	handle, err := c.Plane.Create(ctx, spec)
	if err == nil && spec.GPU != "" {
		handle.Info.Warnings = append(handle.Info.Warnings, "the cloud does not say whether it has granted the GPU; check with nvidia-smi in the sandbox")
	}
	return handle, err
}
