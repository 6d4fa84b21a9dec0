package launch

import (
	"math"
	"regexp"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/controlv1"
)

var isVariableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`).MatchString

// Network returns the rules as egress takes them. It checks their entries itself.
func Network(network provider.Network) (*controlv1.Network, error) {
	rules := &controlv1.Network{Off: network.Off, Allow: network.Allow, Deny: network.Deny}
	for _, port := range network.HostPorts {
		if port < 1 || port > math.MaxUint16 {
			return nil, contract.ErrInvalidArgument.Errorf("the host port %d is not from 1 to 65535", port)
		}
		rules.HostPorts = append(rules.HostPorts, uint32(port))
	}
	for _, rule := range network.RequestRules {
		rules.RequestRules = append(rules.RequestRules, &controlv1.RequestRule{Host: rule.Host, Headers: rule.Headers})
	}
	return rules, nil
}

// Secrets returns the secrets as egress takes them.
func Secrets(secrets []provider.Secret) ([]*controlv1.Secret, error) {
	var all []*controlv1.Secret
	named := map[string]bool{}
	for i, s := range secrets {
		// The name is not repeated: it may be a value in the wrong field.
		if !isVariableName(s.Name) || named[s.Name] {
			return nil, contract.ErrEnvInvalid.Errorf("the name of secret number %d is not a variable's, or is used twice", i+1)
		}
		named[s.Name] = true
		all = append(all, &controlv1.Secret{Name: s.Name, Value: s.Value, Hosts: s.Hosts})
	}
	return all, nil
}
