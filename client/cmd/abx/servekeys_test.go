package main

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/contract"
)

func TestKeysAsPeopleWriteThem(t *testing.T) {
	for _, text := range []string{
		"k#1, k2",
		"\ufeff# the team\r\nk#1 \r\n\r\n\tk2",
		"# the team\rk#1\rk2\r",
		"k#1  # Ann's laptop, at home\nk2\t#ci\n",
	} {
		t.Setenv(serveKeysVariable, text)
		if keys, err := serveKeys(""); err != nil || !slices.Equal(keys, []string{"k#1", "k2"}) {
			t.Errorf("%q gave %q, %v", text, keys, err)
		}
	}
	for _, text := range []string{"\nann s3cret", "\nKEY = s3cret", "\n“s3cret”", "\n\xff\xfes\x003\x00"} {
		_, err := parseKeys("file", text)
		if !errors.Is(err, contract.ErrConfig) || !strings.Contains(err.Error(), "file, line 2") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func FuzzParseKeys(f *testing.F) {
	f.Add("a, b # c\r\n#d\ne")
	f.Fuzz(func(t *testing.T, text string) {
		keys, _ := parseKeys("file", text)
		for _, key := range keys {
			if key.text == "" || strings.ContainsAny(key.text, ", \t\r\n") {
				t.Errorf("%q gave the key %q", text, key.text)
			}
		}
	})
}
