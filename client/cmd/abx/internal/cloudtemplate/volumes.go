package cloudtemplate

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const volumeWait = 5 * time.Minute

// storageKinds are the keys of CreateVolume that say where a volume's files are.
var storageKinds = []string{"ossVolumeConfig", "agenticFSVolumeConfig", "agenticBucketVolumeConfig", "juiceFSVolumeConfig"}

// AlibabaVolumes manages a team's volumes, through the same API and with the same access key as its
// templates. A volume there is only a name for storage that the user has already.
type AlibabaVolumes struct {
	cloud *alibaba
	// Storage is what CreateVolume sends beside the name and the team, as [ParseStorage] returns it.
	Storage map[string]json.RawMessage
}

type volumeRecord struct {
	VolumeID, VolumeName, CreatedAt, Status, StatusReason string
}

func (r volumeRecord) volume() provider.Volume {
	created, _ := time.Parse(time.RFC3339, r.CreatedAt) // or it is unknown
	return provider.Volume{Name: r.VolumeName, CreatedAt: created}
}

type volumeReply struct {
	Code, Message, NextToken string
	Volume                   volumeRecord
	Volumes                  []volumeRecord
}

// OpenAlibabaVolumes makes no call yet.
func OpenAlibabaVolumes(settings provider.Settings) (*AlibabaVolumes, error) {
	cloud, err := openAlibaba(settings)
	if err != nil {
		return nil, err
	}
	return &AlibabaVolumes{cloud: cloud.(*alibaba)}, nil
}

// ParseStorage checks a description of storage. Its errors quote no value, since one may be a token.
func ParseStorage(data string) (storage map[string]json.RawMessage, err error) {
	refuse := contract.ErrInvalidArgument.Errorf("the storage must be a JSON object with one of %s, and at most mountConfig beside it", strings.Join(storageKinds, ", ")).
		Suggest("Name such a file with --storage. See `abx volume create --help`.")
	if json.Unmarshal([]byte(strings.TrimPrefix(data, "\uFEFF")), &storage) != nil {
		return nil, refuse
	}
	kinds := slices.DeleteFunc(slices.Collect(maps.Keys(storage)), func(key string) bool { return key == "mountConfig" })
	if len(kinds) != 1 || !slices.Contains(storageKinds, kinds[0]) {
		return nil, refuse
	}
	return storage, nil
}

// call also reads the failures that these routes report in the body of a 200.
func (v *AlibabaVolumes) call(ctx context.Context, action, method, path string, query url.Values, body any) (reply volumeReply, err error) {
	err = v.cloud.call(ctx, action, method, "/volumes"+path, query, body, &reply)
	if errors.Is(err, contract.ErrTemplateBuild) {
		err = contract.ErrProvider.Errorf("%s", contract.AsError(err).Message)
	} else if err == nil && reply.Code != "200" {
		err = contract.ErrProvider.Errorf("%s: %.100s %.1000s", action, reply.Code, reply.Message)
	}
	return reply, err
}

// CreateVolume returns when the volume can be mounted.
func (v *AlibabaVolumes) CreateVolume(ctx context.Context, name string) (provider.Volume, error) {
	if err := v.cloud.findTeam(ctx); err != nil {
		return provider.Volume{}, err
	}
	body := map[string]any{"teamID": v.cloud.team, "volumeName": name}
	for key, value := range v.Storage {
		body[key] = value
	}
	reply, err := v.call(ctx, "CreateVolume", http.MethodPost, "", nil, body)
	for pause, end := firstPoll, time.Now().Add(volumeWait); err == nil && reply.Volume.Status == "CREATING"; pause = min(2*pause, slowestPoll) {
		if time.Now().After(end) {
			return provider.Volume{}, contract.ErrTimeout.Errorf("the cloud is still making the volume %s", name).Suggest("See `abx volume list` later.")
		}
		select {
		case <-ctx.Done():
			return provider.Volume{}, ctx.Err()
		case <-time.After(pause):
		}
		now, getErr := v.call(ctx, "GetVolume", http.MethodGet, "/"+escape(reply.Volume.VolumeID), url.Values{"teamID": {v.cloud.team}}, nil)
		// A new volume may be missing for a moment.
		if !errors.Is(getErr, contract.ErrResourceNotFound) && now.Code != "VolumeNotFound" {
			reply, err = now, getErr
		}
	}
	if err == nil && reply.Volume.Status == "ERROR" {
		err = contract.ErrProvider.Errorf("the cloud could not make the volume %s: %s", name, reply.Volume.StatusReason).
			Suggest("Delete it, correct its storage, and create it again.")
	}
	return reply.Volume.volume(), err
}

func (v *AlibabaVolumes) records(ctx context.Context) iter.Seq2[volumeRecord, error] {
	return e2bapi.Pages(func(token string) ([]volumeRecord, string, error) {
		if err := v.cloud.findTeam(ctx); err != nil {
			return nil, "", err
		}
		query := url.Values{"teamID": {v.cloud.team}, "maxResults": {"100"}}
		if token != "" {
			query.Set("nextToken", token)
		}
		page, err := v.call(ctx, "ListVolumes", http.MethodGet, "", query, nil)
		return page.Volumes, page.NextToken, err
	})
}

// Volumes yields the team's volumes. An error is the last thing yielded.
func (v *AlibabaVolumes) Volumes(ctx context.Context) iter.Seq2[provider.Volume, error] {
	return func(yield func(provider.Volume, error) bool) {
		for record, err := range v.records(ctx) {
			if !yield(record.volume(), err) {
				return
			}
		}
	}
}

// DeleteVolume asks the cloud to forget a volume. The storage keeps its files.
func (v *AlibabaVolumes) DeleteVolume(ctx context.Context, name string) error {
	for record, err := range v.records(ctx) {
		if err != nil {
			return err
		}
		if record.VolumeName == name {
			_, err = v.call(ctx, "DeleteVolume", http.MethodDelete, "/"+escape(record.VolumeID), url.Values{"teamID": {v.cloud.team}}, nil)
			return err
		}
	}
	return contract.ErrResourceNotFound.Errorf("there is no volume %q", name).Suggest("See `abx volume list`.")
}
