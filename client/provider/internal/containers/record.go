package containers

import (
	"encoding/json"
	"time"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const recordVersion = 1

// Record is what a container's label says of its sandbox. It holds no secret.
type Record struct {
	Version   int                `json:"version"`
	Template  string             `json:"template,omitempty"`
	Image     string             `json:"image"`
	User      string             `json:"user,omitempty"`
	Workdir   string             `json:"workdir,omitempty"`
	Metadata  map[string]string  `json:"metadata,omitempty"`
	Resources provider.Resources `json:"resources,omitzero"`
	CreatedAt time.Time          `json:"created_at"`
}

// NewRecord describes a sandbox that is made now.
func NewRecord(spec provider.Spec) Record {
	return Record{
		Version: recordVersion, Template: spec.Template, Image: spec.Image, User: spec.User, Workdir: spec.Workdir,
		Metadata: spec.Metadata, Resources: spec.Resources, CreatedAt: time.Now().UTC(),
	}
}

// ParseRecord reads what [Record.String] wrote.
func ParseRecord(text string) (Record, error) {
	var r Record
	err := json.Unmarshal([]byte(text), &r)
	if err != nil || r.Version != recordVersion {
		return r, contract.ErrProvider.Errorf("a sandbox has a record that is not of version %d", recordVersion).
			Suggest("Use the release of abx that created it.")
	}
	return r, nil
}

func (r Record) String() string {
	encoded, _ := json.Marshal(r) // only an infinite number of CPUs could fail, which resources.Check refuses
	return string(encoded)
}

// Info describes the sandbox.
func (r Record) Info(id string, state provider.State, deadline time.Time) provider.Info {
	return provider.Info{
		ID: id, State: state, Template: r.Template, Image: r.Image, Metadata: r.Metadata,
		CreatedAt: r.CreatedAt, Deadline: deadline.UTC(), Resources: r.Resources,
	}
}
