package provider_test

import (
	"errors"
	"fmt"

	"github.com/agent-sandbox-go/abx/client/provider"
)

func ExampleRegister() {
	// A provider's package does this in init. Users set the key as ABX_MY_CLOUD_ZONE.
	provider.Register("my-cloud", func(settings provider.Settings) (provider.Provider, error) {
		return nil, errors.New("no capacity in " + settings("my-cloud.zone"))
	})
	_, err := provider.Open("my-cloud", func(string) string { return "north" })
	fmt.Println(err)
	// Output: no capacity in north
}
