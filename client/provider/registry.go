package provider

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/agent-sandbox-go/abx/contract"
)

// Settings looks up a configuration key, and returns "" if it is unset. The
// keys of the configuration reference go by their names there, such as "home".
// A provider's own are "NAME.KEY", which users set as ABX_NAME_KEY or under
// [providers.NAME].
type Settings func(key string) string

// Factory makes a provider from the user's configuration.
type Factory func(Settings) (Provider, error)

var registry = struct {
	sync.Mutex
	factories map[string]Factory
	finders   []Finder
}{factories: map[string]Factory{}}

// Register makes a provider available by name. A provider's package calls it
// from init. It panics if the name is malformed, reserved or taken.
func Register(name string, factory Factory) {
	registry.Lock()
	defer registry.Unlock()
	switch {
	case len(name) < 2 || len(name) > 40 || !wellFormed().MatchString(name):
		panic(contract.ErrProviderConflict.Errorf("the provider name %q is malformed", name))
	case reserved(name):
		panic(contract.ErrProviderConflict.Errorf("the provider name %q is reserved", name))
	case registry.factories[name] != nil:
		panic(contract.ErrProviderConflict.Errorf("the provider name %q is taken", name))
	}
	registry.factories[name] = factory
}

var wellFormed = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`) })

func reserved(name string) bool {
	return slices.Contains([]string{"default", "all", "none", "builtin", "core", "transport", "providers"}, name) ||
		strings.HasPrefix(name, "abx-") || strings.HasPrefix(name, "shortcuts") ||
		strings.HasPrefix(name, "alicloud-") && name != "alicloud-express"
}

// Finder supplies providers that are not known until the program runs, as installed plugins are.
type Finder interface {
	Names() []string
	// Open returns nil and no error for a name that it does not have.
	Open(name string, settings Settings) (Provider, error)
}

// RegisterFinder adds a place in which [Open] looks for a name that is not registered.
func RegisterFinder(finder Finder) {
	registry.Lock()
	defer registry.Unlock()
	registry.finders = append(registry.finders, finder)
}

// Names returns the names of the providers that this program has, sorted.
func Names() []string {
	registry.Lock()
	names, finders := slices.Collect(maps.Keys(registry.factories)), registry.finders
	registry.Unlock()
	for _, finder := range finders {
		names = append(names, finder.Names()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Open makes the provider that has this name.
func Open(name string, settings Settings) (Provider, error) {
	registry.Lock()
	factory, finders := registry.factories[name], registry.finders
	registry.Unlock()
	for i := 0; factory == nil && i < len(finders); i++ {
		if found, err := finders[i].Open(name, settings); found != nil || err != nil {
			return found, err
		}
	}
	if factory == nil {
		err := contract.ErrProviderNotFound.Errorf("no provider is named %q; this program has %s", name, strings.Join(Names(), ", "))
		if name == "docker" || name == "kubernetes" {
			err = err.Suggest(`Add import _ "github.com/agent-sandbox-go/abx/client/provider/` + name + "\" to the program, and run `go mod tidy`.")
		} else if len(finders) == 0 {
			err = err.Suggest(`Check the name. For an installed plugin, add import _ "github.com/agent-sandbox-go/abx/client/plugins" to the program.`)
		}
		return nil, err
	}
	return factory(settings)
}
