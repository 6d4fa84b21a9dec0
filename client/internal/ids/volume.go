package ids

import (
	"regexp"

	"github.com/agent-sandbox-go/abx/contract"
)

var volumeName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

// CheckVolumeName refuses a name that not every provider could give to a volume.
func CheckVolumeName(name string) error {
	if !volumeName.MatchString(name) {
		return contract.ErrInvalidArgument.Errorf("%.80q cannot be a volume's name", name).Suggest("Use up to 64 letters, digits, hyphens and underscores.")
	}
	return nil
}
