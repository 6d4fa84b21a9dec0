package tools

import (
	"bytes"
	"fmt"
	"image"
	_ "image/gif" // these three let image.DecodeConfig read their formats
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"slices"

	"github.com/agent-sandbox-go/abx/contract"
)

// A model's API fails the whole request for an image that it cannot take. These limits suit the common ones.
const (
	maxImageBytes = 5 << 20 * 3 / 4 // 5 MiB as base64
	maxImageSide  = 8000
)

func isImage(mediaType string) bool {
	return slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, mediaType)
}

func imageReply(name string, data []byte) (reply, error) {
	tooLarge := contract.ErrFileSizeLimit.Errorf("%s is more than %d KiB, or %d pixels on a side", name, maxImageBytes>>10, maxImageSide).
		Suggest("Make a smaller picture of it, and look at that.")
	if len(data) > maxImageBytes {
		return reply{}, tooLarge
	}
	mediaType := http.DetectContentType(data)
	r := reply{text: fmt.Sprintf("%s: %s", name, mediaType), images: []Image{{mediaType, data}}}
	if mediaType == "image/webp" {
		return r, nil // the standard library cannot read its size
	}
	config, _, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return reply{}, contract.ErrInvalidArgument.Errorf("%s is a damaged image: %w", name, err).Suggest("Make it again.")
	} else if max(config.Width, config.Height) > maxImageSide {
		return reply{}, tooLarge
	}
	r.text += fmt.Sprintf(", %dx%d", config.Width, config.Height)
	return r, nil
}
