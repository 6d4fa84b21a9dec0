//go:build linux

package main

import "testing"

func TestVolumesOnAlibabaCloud(t *testing.T) {
	const storage = `"mountConfig":{"role":"r"},"ossVolumeConfig":{"bucketName":"b"}`
	good, mistyped := t.TempDir()+"/good.json", t.TempDir()+"/mistyped.json"
	putFile(t, good, "\ufeff{"+storage+"}\r\n")
	putFile(t, mistyped, `{"ossVolumeConfig": {}, "readOnly": true}`)
	create := []string{"volume", "create", "data", "--storage", good}
	post := func(reply string) exchange {
		return exchange{"CreateVolume POST /volumes", "{" + storage + `,"teamID":"t1","volumeName":"data"}`, 200, reply}
	}
	volume := func(status string) string {
		return `{"code": "200", "volume": {"volumeID": "v1", "volumeName": "data", "status": "` + status + `", "statusReason": "no bucket"}}`
	}
	pages := []exchange{
		oneTeam,
		{"ListVolumes GET /volumes?maxResults=100&teamID=t1", "", 200, `{"code": "200", "volumes": [{"volumeID": "v0", "volumeName": "old"}], "nextToken": "n"}`},
		{"ListVolumes GET /volumes?maxResults=100&nextToken=n&teamID=t1", "", 200, `{"code": "200", "volumes": [{"volumeID": "v1", "volumeName": "data"}]}`},
	}[:3:3]
	for name, c := range map[string]struct {
		args   []string
		script []exchange
		// fails is what the error says, and prints what a success does.
		fails, prints string
	}{
		"create":             {create, []exchange{oneTeam, post(volume("CREATING")), {"GetVolume GET /volumes/v1?teamID=t1", "", 200, volume("AVAILABLE")}}, "", "data"},
		"a failed create":    {create, []exchange{oneTeam, post(volume("ERROR"))}, "no bucket", ""},
		"a refusal in a 200": {create, []exchange{oneTeam, post(`{"code": "400", "message": "bad role"}`)}, "bad role", ""},
		"no storage":         {create[:3], nil, "--storage", ""},
		"a misplaced key":    {append(create[:4:4], mistyped), nil, "mountConfig", ""},
		"list":               {[]string{"volume", "list"}, pages, "", "data"},
		"delete":             {[]string{"volume", "delete", "data", "-y"}, append(pages, exchange{"DeleteVolume DELETE /volumes/v1?teamID=t1", "", 200, `{"code": "200"}`}), "", ""},
		"an unknown name":    {[]string{"volume", "delete", "none", "-y"}, pages, "no volume", ""},
	} {
		t.Run(name, func(t *testing.T) {
			expectAlibabaCalls(t, c.script...)
			got := abxWithInput(t, "", c.args...)
			if (got.status != 0) != (c.fails != "") {
				t.Fatalf("%+v", got)
			}
			contains(t, got.stderr, c.fails)
			contains(t, got.stdout, c.prints)
		})
	}
}
