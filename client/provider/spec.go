package provider

import (
	"slices"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

// DefaultLifetime is the lifetime of a sandbox whose [Spec] gives none.
const DefaultLifetime = 5 * time.Minute

// Spec describes a sandbox to create. The zero value works.
type Spec struct {
	// Template, Image and Snapshot say what the sandbox starts from. Set at
	// most one. With none it is the provider's base.
	Template string
	Image    string
	Snapshot string

	// Lifetime is how long the sandbox lives, whether or not its creator does.
	// Zero means [DefaultLifetime].
	Lifetime time.Duration
	// Lifecycle can make the deadline a pause, and any use a resume.
	Lifecycle Lifecycle
	// Env is given to every command.
	Env map[string]string
	// User runs the commands. Empty means the image's user, or "user".
	User string
	// Workdir is where commands and relative paths start. Empty means the
	// image's, or the user's home.
	Workdir string
	// Metadata is the caller's own, to find the sandbox by.
	Metadata map[string]string
	// Policy is a server policy document, in JSON or YAML.
	Policy []byte

	// Accounts gives the sandbox real, separate accounts: su, set-id programs, file
	// owners and daemons that drop privileges all work, and root's files are root's.
	// Without it a local sandbox has one id, which may write everywhere.
	// In a container all that holds too, except that set-id programs gain nothing.
	Accounts bool
	// Nested lets the workload make namespaces of its own, as bubblewrap, Chromium's
	// sandbox and rootless Podman do. That opens more of the kernel to it.
	Nested bool

	// GPU asks for GPUs, in the provider's own terms: a number or "all" on docker, a number or
	// RESOURCE=NUMBER on kubernetes, and for a cloud or a plugin the vendor's name of a model.
	GPU string

	Resources Resources
	Mounts    []Mount
	Volumes   []VolumeMount
	Network   Network
	Secrets   []Secret

	// RetryKey makes a create safe to repeat: while a sandbox made with this
	// key lives, another create with it returns that sandbox.
	RetryKey string
	// Progress, if set, is told of slow steps, such as pulling an image.
	Progress func(Progress)
}

// Resources are a sandbox's limits. Zero means the provider's default.
type Resources struct {
	CPUs      float64 `json:"cpus,omitempty"`
	MemoryMiB int64   `json:"memory_mib,omitempty"`
	DiskMiB   int64   `json:"disk_mib,omitempty"`
	Processes int64   `json:"processes,omitempty"`
}

// Mount shows a host directory inside a sandbox.
type Mount struct {
	Source   string // on the host
	Target   string // an absolute path in the sandbox
	Writable bool
}

// Network says what a sandbox may reach. The zero value is the provider's default.
type Network struct {
	// Off leaves the sandbox only its own loopback.
	Off bool
	// Allow, if not empty, is all that can be reached: domains, "*.domain"
	// for subdomains, addresses and CIDRs. With a port, as in "db.example.com:5432",
	// an entry means that port alone.
	Allow []string
	// Deny, in the same forms, is refused. Where both match, the narrower entry wins.
	Deny []string
	// HostPorts are ports of the host's 127.0.0.1 that the sandbox reaches as its own
	// localhost, whatever the fields above say.
	HostPorts []int
	// RequestRules set headers in the sandbox's requests. They allow no host by themselves.
	RequestRules []RequestRule
}

// RequestRule sets headers, in place of any of the same names, in each HTTP or HTTPS request to
// a host. The sandbox sees them only if the host sends them back.
type RequestRule struct {
	// Host has the form of an entry of [Network].Allow.
	Host    string
	Headers map[string]string
}

// String keeps the headers out of logs.
func (r RequestRule) String() string { return r.Host + "=(hidden)" }

// GoString keeps the headers out of logs.
func (r RequestRule) GoString() string { return r.String() }

// Secret is a value that a sandbox can use but not read. Its commands see a
// placeholder in the variable Name, which is replaced by Value in the headers
// of requests to Hosts.
type Secret struct {
	Name  string
	Value string
	Hosts []string
}

// String keeps the value out of logs.
func (s Secret) String() string { return s.Name + "=(hidden)" }

// GoString keeps the value out of logs.
func (s Secret) GoString() string { return s.String() }

// Progress reports on a slow step. Total is 0 when it is not known.
type Progress struct {
	Step        string
	Done, Total int64
}

// Check returns contract.ErrFeatureNotSupported if s asks for a feature that p lacks.
func (s Spec) Check(p Provider) error {
	if _, able := p.(MemoryDropper); s.Lifecycle.DropMemory && !able {
		return contract.ErrFeatureNotSupported.Errorf("on the %s provider a paused sandbox always keeps its memory", p.Name()).
			Suggest("Use the microvm provider. Or, to keep only the files, take a snapshot.")
	}
	for _, ask := range []struct {
		feature Feature
		asked   bool
	}{
		{FeatureImage, s.Image != ""},
		{FeatureSnapshot, s.Snapshot != ""},
		{FeaturePolicy, len(s.Policy) > 0},
		{FeatureLimits, s.Resources != Resources{}},
		{FeatureGPU, s.GPU != ""},
		{FeatureMounts, len(s.Mounts) > 0},
		{FeatureVolumes, len(s.Volumes) > 0},
		{FeatureNoNetwork, s.Network.Off},
		{FeatureEgress, len(s.Network.Allow)+len(s.Network.Deny) > 0},
		{FeatureHostPorts, len(s.Network.HostPorts) > 0},
		{FeatureRequestRules, len(s.Network.RequestRules) > 0},
		{FeatureAccounts, s.Accounts},
		{FeatureNested, s.Nested},
		{FeatureSecrets, len(s.Secrets) > 0},
		{FeatureLifecycle, s.Lifecycle != Lifecycle{}},
	} {
		if ask.asked && !slices.Contains(p.Features(), ask.feature) {
			return contract.ErrFeatureNotSupported.Errorf("the %s provider lacks the feature %q", p.Name(), ask.feature)
		}
	}
	return nil
}
