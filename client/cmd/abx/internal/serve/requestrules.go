package serve

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// requestRulesOf puts wider domains first, so that a narrower one's header wins.
func requestRulesOf(byDomain map[string][]e2bapi.Rule) (rules []provider.RequestRule) {
	domains := slices.Sorted(maps.Keys(byDomain))
	slices.SortStableFunc(domains, func(a, b string) int { return len(strings.TrimPrefix(a, "*")) - len(strings.TrimPrefix(b, "*")) })
	for _, domain := range domains {
		if len(byDomain[domain]) == 0 {
			rules = append(rules, provider.RequestRule{Host: domain})
		}
		for _, rule := range byDomain[domain] {
			rules = append(rules, provider.RequestRule{Host: domain, Headers: rule.Transform.Headers})
		}
	}
	return rules
}

// portPlaceholder in a mask stands for the port that a request is for.
const portPlaceholder = "${PORT}"

var hostAndPort = regexp.MustCompile(`^([a-zA-Z0-9_.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(:[0-9]{1,5})?$`)

func maskedHost(mask string, port int) string {
	return strings.ReplaceAll(mask, portPlaceholder, strconv.Itoa(port))
}

func applyHostMask(spec *provider.Spec, mask string) error {
	if mask == "" {
		return nil
	}
	if !hostAndPort.MatchString(maskedHost(mask, 65535)) {
		return contract.ErrInvalidArgument.Errorf("maskRequestHost %.100q is not a host", mask).Suggest("Write it as localhost:" + portPlaceholder + ", in ASCII and without a scheme.")
	}
	spec.Metadata[maskMetadata] = mask
	return nil
}

// hostMask carries requests to a sandbox's port under the Host that its creator chose.
type hostMask struct {
	next http.RoundTripper
	host string
}

func (m hostMask) RoundTrip(r *http.Request) (*http.Response, error) {
	masked := r.Clone(r.Context())
	masked.Host = m.host
	return m.next.RoundTrip(masked)
}
