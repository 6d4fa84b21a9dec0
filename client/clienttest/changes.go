package clienttest

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"testing/fstest"

	"github.com/agent-sandbox-go/abx/client/internal/filechange"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

func (p fakeProvider) Changes(_ context.Context, id string, options provider.ChangeOptions) ([]provider.Change, error) {
	var before, after fstest.MapFS
	if err := p.call(OpChanges, id, func(m *machine) { m.update(func() { before, after = m.original, maps.Clone(m.files) }) }); err != nil {
		return nil, err
	}
	all := maps.Clone(before)
	maps.Copy(all, after)
	var changes []*controlv1.FileChange
	for name := range all {
		then, now := before[name], after[name]
		same := then != nil && now != nil && then.Mode.Type() == now.Mode.Type() && bytes.Equal(then.Data, now.Data)
		if filechange.Wanted(options, "/"+name) && (!same || then.Mode != now.Mode) {
			changes = append(changes, &controlv1.FileChange{Path: []byte("/" + name), Before: versionOf(then), After: versionOf(now), SameContent: same})
		}
	}
	return filechange.Describe(changes, options), nil
}

func versionOf(file *fstest.MapFile) *controlv1.FileVersion {
	if file == nil {
		return nil
	}
	kinds := map[fs.FileMode]uint32{0: filechange.TypeRegular, fs.ModeDir: filechange.TypeDir, fs.ModeSymlink: filechange.TypeLink}
	version := &controlv1.FileVersion{Mode: kinds[file.Mode.Type()] | uint32(file.Mode.Perm())}
	if len(file.Data) <= filechange.MaxFileBytes {
		version.Content = append([]byte{}, file.Data...)
	}
	return version
}
