package clienttest

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/envdv1"
)

// serveContent moves a file's or a tree's bytes. A write that is cut changes nothing.
func (m *machine) serveContent(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	content, err := io.ReadAll(r.Body)
	if err == nil && r.Method == http.MethodPost {
		err = m.onPath(OpWrite, query.Get("path"), func(name string) error { return m.write(name, query, content) })
		content = []byte("[]")
	} else if err == nil {
		err = m.onPath(OpRead, query.Get("path"), func(name string) (err error) {
			content, err = m.read(name, query.Has("archive"))
			return err
		})
	}
	if coded := contract.AsError(err); coded != nil {
		body, _ := protojson.Marshal(&envdv1.FilesError{Message: coded.Message, Kind: string(coded.Kind)})
		http.Error(w, string(body), http.StatusInternalServerError)
		return
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func (m *machine) read(name string, asTree bool) ([]byte, error) {
	if !asTree {
		return m.files.ReadFile(key(name))
	}
	tree, err := m.files.Sub(key(name))
	if err != nil {
		return nil, err
	}
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	if err := archive.AddFS(tree); err != nil {
		return nil, err
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return stream.Bytes(), nil
}

func (m *machine) write(name string, query url.Values, content []byte) error {
	if query.Has("archive") {
		return m.unpack(name, tar.NewReader(bytes.NewReader(content)))
	}
	mode := fs.FileMode(0o644)
	if old := m.files[key(name)]; old != nil && old.Mode.IsDir() {
		return contract.ErrIsDirectory.Errorf("%s is a directory", name)
	} else if old != nil {
		mode = old.Mode.Perm()
	}
	if given, err := strconv.ParseUint(query.Get("mode"), 8, 32); err == nil {
		mode = fs.FileMode(given)
	}
	m.put(name, mode, content)
	return nil
}

func (m *machine) unpack(dir string, archive *tar.Reader) error {
	m.put(dir, fs.ModeDir|0o755, nil)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		data, err := io.ReadAll(archive)
		if err != nil {
			return err
		}
		m.put(path.Join(dir, header.Name), header.FileInfo().Mode(), append(data, header.Linkname...))
	}
}
