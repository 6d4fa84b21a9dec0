package files

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-sandbox-go/abx/contract"
)

// metadataPrefix begins the extended attributes in which E2B's clients keep a file's metadata.
const metadataPrefix = "user.e2b."

// Metadata returns what [WriteOptions.Metadata] gave the file, or nil.
func Metadata(path string) map[string]string {
	fd, err := open(path, unix.O_PATH)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var metadata map[string]string
	for name, value := range attributes(byDescriptor(fd)) {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok {
			if metadata == nil {
				metadata = map[string]string{}
			}
			metadata[strings.ToValidUTF8(key, "\uFFFD")] = strings.ToValidUTF8(value, "\uFFFD")
		}
	}
	return metadata
}

// attributes returns the extended attributes of path that can be read.
func attributes(path string) map[string]string {
	names := sized(func(to []byte) (int, error) { return unix.Listxattr(path, to) })
	if names == "" {
		return nil
	}
	found := map[string]string{}
	for name := range strings.SplitSeq(strings.TrimSuffix(names, "\x00"), "\x00") {
		found[name] = sized(func(to []byte) (int, error) { return unix.Getxattr(path, name, to) })
	}
	return found
}

// sized asks get for the size of a value, and then for the value.
func sized(get func([]byte) (int, error)) string {
	size, err := get(nil)
	if err != nil || size == 0 {
		return ""
	}
	value := make([]byte, size)
	if size, err = get(value); err != nil {
		return ""
	}
	return string(value[:size])
}

// copyAttributes leaves out what belongs to the old content: its metadata and its capabilities.
func copyAttributes(to, from int) {
	for name, value := range attributes(byDescriptor(from)) {
		if !strings.HasPrefix(name, metadataPrefix) && name != "security.capability" {
			_ = unix.Fsetxattr(to, name, []byte(value), 0) // Some need privileges that a write does not.
		}
	}
}

func clearMetadata(fd int) {
	for name := range attributes(byDescriptor(fd)) {
		if strings.HasPrefix(name, metadataPrefix) {
			_ = unix.Fremovexattr(fd, name)
		}
	}
}

func setMetadata(fd int, path string, metadata map[string]string) error {
	for key, value := range metadata {
		err := unix.Fsetxattr(fd, metadataPrefix+key, []byte(value), 0)
		if is(err, unix.EOPNOTSUPP) {
			return contract.ErrNotSupported.Errorf("write %s: its file system cannot keep metadata", path).
				Suggest("Write the file without metadata, or elsewhere.")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
