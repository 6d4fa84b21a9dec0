package template

import (
	"sync"

	"github.com/agent-sandbox-go/abx/client/provider"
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
	return Profile{Workdir: "/app"}
}
