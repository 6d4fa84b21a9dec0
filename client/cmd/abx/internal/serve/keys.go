package serve

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/contract"
)

// apiKey is E2B's TeamAPIKey. Only the reply to a create has Key.
type apiKey struct {
	ID        string     `json:"id"`
	Name      string     `json:"name"`
	Key       string     `json:"key,omitempty"`
	Mask      keyMask    `json:"mask"`
	CreatedAt time.Time  `json:"createdAt"`
	LastUsed  *time.Time `json:"lastUsed"`
	// Current is ours, and marks the key that made the call.
	Current bool `json:"current"`
}

type keyMask struct {
	Prefix      string `json:"prefix"`
	ValueLength int    `json:"valueLength"`
	First       string `json:"maskedValuePrefix"`
	Last        string `json:"maskedValueSuffix"`
}

func (r *request) describeKey(key store.Key) apiKey {
	return apiKey{
		ID: key.ID, Name: key.Name, CreatedAt: key.CreatedAt, LastUsed: orNull(key.UsedAt), Current: key.ID == r.keyID,
		Mask: keyMask{Prefix: store.KeyPrefix, ValueLength: store.KeyDigits, Last: key.Suffix},
	}
}

func orNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

// listTeams gives the one team that a key belongs to, with the quotas that hold for it.
func (s *Service) listTeams(r *request) error {
	team, err := s.Store.Team(r.Context(), r.team.Name)
	if err != nil {
		return err
	}
	type described struct {
		TeamID           string `json:"teamID"`
		Name             string `json:"name"`
		APIKey           string `json:"apiKey"` // always empty: only digests are kept
		IsDefault        bool   `json:"isDefault"`
		MaxSandboxes     int    `json:"maxSandboxes"`
		CreatesPerMinute int    `json:"createsPerMinute"`
	}
	return r.reply(http.StatusOK, []described{{
		TeamID: team.ID, Name: team.Name, IsDefault: true,
		MaxSandboxes: cmp.Or(team.MaxSandboxes, s.MaxSandboxes), CreatesPerMinute: cmp.Or(team.CreatesPerMinute, s.CreatesPerMinute),
	}})
}

func (s *Service) listKeys(r *request) error {
	keys, err := s.Store.Keys(r.Context(), r.team.ID)
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, mapped(keys, r.describeKey))
}

func (r *request) keyName() (string, error) {
	var body struct{ Name *string }
	if err := r.decode(&body); err != nil {
		return "", err
	} else if body.Name == nil {
		return "", contract.ErrInvalidArgument.Errorf("the body has no name")
	}
	return strings.TrimSpace(*body.Name), nil
}

func (s *Service) createKey(r *request) error {
	name, err := r.keyName()
	if err != nil {
		return err
	}
	key, secret, err := s.Store.CreateKey(r.Context(), r.team, name, cmp.Or(r.keyID, r.team.Name))
	if err != nil {
		return err
	}
	made := r.describeKey(key)
	made.Key = secret
	return r.reply(http.StatusCreated, made)
}

func (s *Service) renameKey(r *request) error {
	name, err := r.keyName()
	if err == nil {
		err = s.Store.RenameKey(r.Context(), r.team.ID, r.PathValue("key"), name)
	}
	if err != nil {
		return err
	}
	return r.reply(http.StatusOK, nil)
}

func (s *Service) revokeKey(r *request) error {
	if err := s.Store.RevokeKey(r.Context(), r.team.ID, r.PathValue("key")); err != nil {
		return err
	}
	s.keys.forget(r.PathValue("key"))
	return r.reply(http.StatusNoContent, nil)
}
