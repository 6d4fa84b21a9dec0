package session

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	// formatVersion is the newest file that this release reads. The Python SDK's files have no version.
	formatVersion = 1
	// pythonProvider is what a file without a provider means.
	pythonProvider = "alicloud-express"
)

// addressKeys are the settings that say where a cloud provider's sandboxes are.
var addressKeys = map[string]struct{ url, domain string }{
	pythonProvider: {contract.ConfigSandboxBaseURL, contract.ConfigSandboxDomain},
	"e2b":          {contract.ConfigE2BBaseURL, contract.ConfigE2BDomain},
}

// record is a session's file.
type record struct {
	Version       int               `json:"version"`
	SessionID     string            `json:"sessionId"`
	Name          string            `json:"name"`
	Provider      string            `json:"provider,omitempty"`
	SandboxID     string            `json:"sandboxId"`
	Template      string            `json:"template"`
	APIURL        string            `json:"apiUrl,omitempty"`
	Domain        string            `json:"domain,omitempty"`
	CreatedAt     timestamp         `json:"createdAt,omitzero"`
	LastConnected timestamp         `json:"lastConnected,omitzero"`
	Metadata      map[string]string `json:"metadata,omitempty"`

	// fields has everything that the file held, so that a rewrite loses nothing.
	fields map[string]json.RawMessage
}

func (s *Store) newRecord(name, id string, spec client.Spec) *record {
	r := &record{SessionID: rand.Text(), Name: name, Template: spec.Template, CreatedAt: timestamp(time.Now()), Metadata: spec.Metadata}
	r.Provider, r.SandboxID, _ = strings.Cut(id, ":")
	if keys, ok := addressKeys[r.Provider]; ok && s.options.Provider == nil {
		r.APIURL, r.Domain = s.config.Get(keys.url), s.config.Get(keys.domain)
	}
	return r
}

func (r *record) provider() string { return cmp.Or(r.Provider, pythonProvider) }

func (r *record) id() string {
	if strings.Contains(r.SandboxID, ":") {
		return r.SandboxID
	}
	return r.provider() + ":" + r.SandboxID
}

func (r *record) session() Session {
	return Session{r.Name, r.id(), r.Template, r.Metadata, time.Time(r.CreatedAt), time.Time(r.LastConnected)}
}

func decode(data []byte) (*record, error) {
	r := &record{}
	if err := json.Unmarshal(data, &r.fields); err != nil {
		return nil, err
	}
	err := json.Unmarshal(data, r)
	switch {
	case r.Version > formatVersion:
		return nil, fmt.Errorf("it has format %d, which needs a later abx", r.Version)
	case err == nil && (r.Name == "" || r.SandboxID == ""):
		return nil, errors.New("it lacks a name or a sandboxId")
	}
	return r, err
}

func (r *record) encode() ([]byte, error) {
	r.Version = formatVersion
	known, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(known, &r.fields); err != nil {
		return nil, err
	}
	return json.MarshalIndent(r.fields, "", "  ")
}

// timestamp also reads the forms that Python writes: no zone, or Unix seconds.
type timestamp time.Time

func (t timestamp) IsZero() bool                 { return time.Time(t).IsZero() }
func (t timestamp) MarshalJSON() ([]byte, error) { return time.Time(t).UTC().MarshalJSON() }

func (t *timestamp) UnmarshalJSON(data []byte) error {
	var seconds *float64
	if json.Unmarshal(data, &seconds) == nil {
		if seconds != nil {
			*t = timestamp(time.UnixMicro(int64(*seconds * 1e6)))
		}
		return nil
	}
	text := strings.Replace(strings.Trim(string(data), `"`), " ", "T", 1)
	parsed, err := time.Parse(time.RFC3339, text)
	if err != nil {
		parsed, err = time.Parse(time.RFC3339, text+"Z")
	}
	*t = timestamp(parsed)
	return err
}
