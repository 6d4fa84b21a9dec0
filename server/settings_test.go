package server

import (
	"strings"
	"testing"
)

func TestAMistypedUploadLimitIsNotIgnored(t *testing.T) {
	for text, want := range map[string]int64{"": 0, "default": 0, "1000\r": 1000, "10MB": 10e6, "1.5 KiB": 1536} {
		t.Setenv("ABX_MAX_UPLOAD_SIZE", text)
		if got, err := newSettings().maxUploadSize(); err != nil || got != want {
			t.Errorf("%q is %d, %v; want %d", text, got, err, want)
		}
	}
	t.Setenv("ABX_MAX_UPLOAD_SIZE", "1,5 MB")
	if _, err := newSettings().maxUploadSize(); err == nil || !strings.Contains(err.Error(), "ABX_MAX_UPLOAD_SIZE") {
		t.Errorf("got %v", err)
	}
}
