// Package e2bapi is E2B's control plane: its messages, which `abx serve` also
// uses, and the client that the e2b and alicloud-express providers share.
package e2bapi

import (
	"net/url"
	"strings"
	"time"
)

// The headers of the protocol.
const (
	KeyHeader          = "X-Api-Key"
	SandboxHeader      = "E2b-Sandbox-Id"
	PortHeader         = "E2b-Sandbox-Port"
	TrafficTokenHeader = "E2b-Traffic-Access-Token"
	NextTokenHeader    = "X-Next-Token"
	accessTokenHeader  = "X-Access-Token"
	// ServeHeader marks the replies of `abx serve`, which is its own gateway and runs abx-server.
	ServeHeader = "Abx-Serve"
)

// Metadata that begins with ReservedPrefix carries what the protocol has no field for, and is never shown.
const (
	ReservedPrefix   = "abx."
	RetryKeyMetadata = ReservedPrefix + "retry-key"
	UserMetadata     = ReservedPrefix + "user"
	WorkdirMetadata  = ReservedPrefix + "workdir"
)

// AllTraffic in a deny list refuses all that the allow list does not name.
const AllTraffic = "0.0.0.0/0"

// PageSize is the default and the largest page of a listing.
const PageSize = 100

// NewSandbox is the body of a create.
type NewSandbox struct {
	TemplateID          string            `json:"templateID"`
	Timeout             *int64            `json:"timeout,omitempty"`
	AutoPause           bool              `json:"autoPause"`
	AutoPauseMemory     *bool             `json:"autoPauseMemory,omitempty"`
	AutoResume          *AutoResume       `json:"autoResume,omitempty"`
	Secure              bool              `json:"secure,omitempty"`
	Metadata            map[string]string `json:"metadata"`
	EnvVars             map[string]string `json:"envVars"`
	AllowInternetAccess *bool             `json:"allow_internet_access,omitempty"`
	Network             *Network          `json:"network,omitempty"`
	VolumeMounts        []VolumeMount     `json:"volumeMounts,omitempty"`
	// GPU is Alibaba Cloud's addition.
	GPU string `json:"gpu,omitempty"`
}

// Volume describes a volume. A listing has no tokens, and only `abx serve` has CreatedAt.
type Volume struct {
	VolumeID  string    `json:"volumeID"`
	Name      string    `json:"name"`
	Token     string    `json:"token,omitempty"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
}

// VolumeMount shows a volume, by its name, in a sandbox.
type VolumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// AutoResume says whether traffic resumes a paused sandbox.
type AutoResume struct {
	Enabled bool `json:"enabled"`
}

// Lifecycle is how a sandbox's description gives its AutoPause and AutoResume.
type Lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

// The values of [Lifecycle].OnTimeout.
const (
	OnTimeoutKill  = "kill"
	OnTimeoutPause = "pause"
)

// Network is a sandbox's network rules.
type Network struct {
	AllowOut           []string `json:"allowOut,omitempty"`
	DenyOut            []string `json:"denyOut,omitempty"`
	AllowPublicTraffic *bool    `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string   `json:"maskRequestHost,omitempty"`
	// Rules are by domain.
	Rules map[string][]Rule `json:"rules,omitempty"`
	// AllowInternetAccess is here in an update, and beside the network in a create.
	AllowInternetAccess *bool `json:"allow_internet_access,omitempty"`
}

// Rule changes a sandbox's requests to one domain.
type Rule struct {
	Transform Transform `json:"transform"`
}

// Transform is the change that a [Rule] makes.
type Transform struct {
	Headers map[string]string `json:"headers,omitempty"`
}

// Timeout is the body of the calls that set a lifetime, in seconds.
type Timeout struct {
	Timeout *int64 `json:"timeout,omitempty"`
}

// Fork is the body of a fork.
type Fork struct {
	Timeout *int64 `json:"timeout,omitempty"`
	Count   *int   `json:"count,omitempty"`
}

// Forked is one outcome of a fork.
type Forked struct {
	Sandbox *Sandbox `json:"sandbox,omitempty"`
	Error   *Error   `json:"error,omitempty"`
}

// Sandbox describes a sandbox. A listing has no tokens, and a cloud's reply to a create no times.
type Sandbox struct {
	SandboxID          string            `json:"sandboxID"`
	TemplateID         string            `json:"templateID"`
	Alias              string            `json:"alias,omitempty"`
	ClientID           string            `json:"clientID"`
	EnvdVersion        string            `json:"envdVersion"`
	EnvdAccessToken    string            `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string            `json:"trafficAccessToken,omitempty"`
	Domain             string            `json:"domain,omitempty"`
	EnvdURL            string            `json:"envdUrl,omitempty"`
	State              string            `json:"state"`
	StartedAt          time.Time         `json:"startedAt"`
	EndAt              time.Time         `json:"endAt"`
	CPUCount           float64           `json:"cpuCount"`
	MemoryMB           int64             `json:"memoryMB"`
	DiskSizeMB         int64             `json:"diskSizeMB"`
	Metadata           map[string]string `json:"metadata"`
	Lifecycle          *Lifecycle        `json:"lifecycle,omitempty"`
	VolumeMounts       []VolumeMount     `json:"volumeMounts,omitempty"`
}

// Snapshot is a snapshot, and the body of the call that makes one. Only `abx serve` has the fields after Names.
type Snapshot struct {
	Name       string            `json:"name,omitempty"`
	SnapshotID string            `json:"snapshotID,omitempty"`
	Names      []string          `json:"names,omitzero"`
	SandboxID  string            `json:"sandboxID,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	CreatedAt  time.Time         `json:"createdAt,omitzero"`
}

// Error is the body of a failure. Only `abx serve` has Kind and Suggestion.
type Error struct {
	// Code is the HTTP status.
	Code       int    `json:"code"`
	Message    string `json:"message"`
	SandboxID  string `json:"sandboxId,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Suggestion string `json:"suggestion,omitempty"`
}

// Visible returns metadata without the reserved entries.
func Visible(metadata map[string]string) map[string]string {
	visible := map[string]string{}
	for key, value := range metadata {
		if !strings.HasPrefix(key, ReservedPrefix) {
			visible[key] = value
		}
	}
	return visible
}

// EncodeMetadata returns the value of a listing's metadata parameter: a query whose parts are escaped once more.
func EncodeMetadata(key, value string) string {
	// E2B undoes the inner layer as a query's, and `abx serve` as a path's. With + and = escaped
	// and a space as %20, both get the same text.
	escape := func(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
	return url.Values{escape(key): {escape(value)}}.Encode()
}

// DecodeMetadata reverses [EncodeMetadata], for any number of entries.
func DecodeMetadata(parameter string) (map[string]string, error) {
	query, err := url.ParseQuery(parameter)
	metadata := map[string]string{}
	for key := range query {
		// A client that escapes only once may send a bare percent sign.
		unescape := func(text string) string {
			if plain, err := url.PathUnescape(text); err == nil {
				return plain
			}
			return text
		}
		metadata[unescape(key)] = unescape(query.Get(key))
	}
	return metadata, err
}
