package template

import (
	"cmp"
	"os"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// Profile is what a provider expects of a template's image.
type Profile struct {
	// Base is the image to start from. Empty means one that suits the template's language.
	Base string `json:"base,omitempty"`
	// User and Workdir are those of a new template.
	User    string `json:"user,omitempty"`
	Workdir string `json:"workdir"`
	// Platform, unless empty, is the only one that the provider runs, such as linux/amd64.
	Platform string `json:"platform,omitempty"`
	// StartsByCommand means that the provider ignores CMD, and starts the server by
	// start_cmd and ready_cmd.
	StartsByCommand bool `json:"starts_by_command,omitempty"`
	// ReservedPorts are taken by the provider's own services.
	ReservedPorts []int `json:"reserved_ports,omitempty"`
}

var profiles sync.Map // from a provider's name to a func(provider.Settings) Profile

// RegisterProfile gives a provider a profile other than the generic one. A provider's
// package calls it from init.
func RegisterProfile(providerName string, profile func(provider.Settings) Profile) {
	profiles.Store(providerName, profile)
}

// ProfileOf returns a provider's profile.
func ProfileOf(providerName string, settings provider.Settings) Profile {
	if profile, ok := profiles.Load(providerName); ok {
		return profile.(func(provider.Settings) Profile)(settings)
	}
	if providerName != "alicloud-express" {
		return Profile{Workdir: "/app"}
	}
	return Profile{
		Base: FillBase("fc-e2b-registry.<region>.cr.aliyuncs.com/runtime/base:<tag>", settings),
		User: "user", Workdir: "/home/user/app", Platform: "linux/amd64", StartsByCommand: true, ReservedPorts: []int{5000, 49983, 49999},
	}
}

// FillBase replaces <region> and <tag> in the name of a base image.
func FillBase(base string, settings provider.Settings) string {
	return strings.NewReplacer("<region>", settings(contract.ConfigRegion), "<tag>", cmp.Or(os.Getenv("ABX_BASE_IMAGE_TAG"), "v0.0.49")).Replace(base)
}
