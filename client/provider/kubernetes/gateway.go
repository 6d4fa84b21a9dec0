package kubernetes

import (
	"context"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	gatewayContainer = "abx-gateway"
	// Only the gateway sees this key of the Secret, in a volume of its own.
	gatewayKey, gatewayVolume = "gateway", "abx-gateway"
	// initImageServer is where the init image has the server. The copy in the Pod's volume is the sandbox's to change.
	initImageServer = "/abx-server"
)

func (p *Provider) needsGateway(spec provider.Spec) bool {
	return p.options.Gateway || spec.Network.Off || containers.NeedsGateway(spec)
}

// SetNetwork replaces the sandbox's rules, and ends the connections that the new ones refuse.
// For a sandbox without a gateway that is contract.ErrFeatureNotSupported: see [Options].
func (p *Provider) SetNetwork(ctx context.Context, id string, network provider.Network) error {
	s, err := p.find(ctx, id)
	if err != nil {
		return err
	}
	if !s.has(gatewayContainer) {
		return containers.NoGateway(Name)
	}
	return containers.SetNetwork(ctx, network, func() (net.Conn, error) {
		conn, err := p.exec(ctx, s, gatewayContainer, initImageServer, control.SetNetworkArg)
		return conn, upgradeError("run a process in the Pod", err)
	})
}

func (s sandbox) has(name string) bool {
	return slices.ContainsFunc(slices.Concat(s.Spec.InitContainers, s.Spec.Containers), func(c corev1.Container) bool { return c.Name == name })
}

// addGateway gives the Pod a gateway. The first init container closes the network, so that is
// done before anything of the sandbox's image runs.
func (p *Provider) addGateway(pod *corev1.Pod) {
	gateway := container(gatewayContainer, p.options.InitImage, provider.Resources{CPUs: 1, MemoryMiB: containers.GatewayMemoryMiB, DiskMiB: 64},
		control.GatewayArg, secretDir+"/"+gatewayKey)
	gateway.Command = nil // its own entrypoint
	gateway.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")}
	gateway.VolumeMounts = []corev1.VolumeMount{{Name: gatewayVolume, MountPath: secretDir, ReadOnly: true}}
	runAsRoot(&gateway, containers.GatewayCapabilities()...)

	install := &pod.Spec.InitContainers[0]
	install.Args = append([]string{control.SealArg}, install.Args...)
	runAsRoot(install, "NET_ADMIN")

	pod.Spec.Containers = append(pod.Spec.Containers, gateway)
	pod.Spec.Volumes = append(pod.Spec.Volumes, secretKeyVolume(gatewayVolume, sandbox{pod}.secretName(), gatewayKey))
}

// runAsRoot is for a container that needs capabilities, which any other user would lose.
func runAsRoot(c *corev1.Container, capabilities ...string) {
	c.SecurityContext.RunAsUser, c.SecurityContext.RunAsGroup = new(int64(0)), new(int64(0))
	for _, capability := range capabilities {
		c.SecurityContext.Capabilities.Add = append(c.SecurityContext.Capabilities.Add, corev1.Capability(capability))
	}
}
