package config

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/contract"
)

// Normalize checks a value against its key's type and returns its one spelling.
func Normalize(v Value) (string, error) {
	refuse := func(want string) (string, error) {
		shown := strconv.Quote(v.Text)
		if v.Key.Type == "url" {
			shown = "set to something else" // a URL may hold a password
		}
		return "", contract.ErrConfig.Errorf("%s must be %s, but is %s", v.Source(), want, shown)
	}
	if v.Text == "" {
		return "", nil
	}
	lower := strings.ToLower(v.Text)
	if choices := v.Key.Choices; len(choices) > 0 {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, v.Text) })
		if i < 0 {
			return refuse("one of " + strings.Join(choices, ", "))
		}
		return choices[i], nil
	}
	switch v.Key.Type {
	case "boolean":
		i := slices.Index([]string{"true", "1", "yes", "on", "false", "0", "no", "off"}, lower)
		if i < 0 {
			return refuse("true or false")
		}
		return strconv.FormatBool(i < 4), nil
	case "count":
		if n, err := strconv.Atoi(v.Text); err != nil || n < 1 {
			return refuse("a whole number above zero")
		}
	case "seconds":
		if n, err := strconv.ParseFloat(v.Text, 64); err != nil || !(n >= 1 && n <= 1e9) {
			return refuse("a number of seconds, 1 at least")
		}
	case "url":
		if u, err := url.Parse(v.Text); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
			return refuse("an http or https URL without a user name")
		}
		return strings.TrimRight(v.Text, "/"), nil
	case "label":
		if strings.Trim(lower, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
			return refuse("letters, digits and dashes")
		}
		return lower, nil
	}
	if v.Key.Name == contract.ConfigProvider {
		return lower, nil
	}
	return v.Text, nil
}
