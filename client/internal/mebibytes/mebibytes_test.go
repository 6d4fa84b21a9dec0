package mebibytes_test

import (
	"testing"

	"github.com/agent-sandbox-go/abx/client/internal/mebibytes"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "512": 512, "512m": 512, "2G": 2048, " 2 GB": 2048, "2Gi": 2048, "1.5GiB": 1536, "65536k": 64} {
		if got, err := mebibytes.Parse(text); err != nil || got != want {
			t.Errorf("%q is %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "G", "1,5G", "-1G", "512k", "0.5", "0G", "2 gigs", "512b", "9999999T"} {
		if got, err := mebibytes.Parse(text); err == nil {
			t.Errorf("%q is %d", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("1.5GiB")
	f.Fuzz(func(t *testing.T, text string) {
		if got, _ := mebibytes.Parse(text); got < 0 {
			t.Errorf("%q is %d", text, got)
		}
	})
}
