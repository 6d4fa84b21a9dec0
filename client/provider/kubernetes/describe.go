package kubernetes

import (
	"cmp"
	"maps"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/agent-sandbox-go/abx/client/internal/ids"
	"github.com/agent-sandbox-go/abx/client/internal/resources"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/internal/containers"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	serverContainer = "sandbox"
	initContainer   = "abx-install"
	userContainer   = "abx-user"
	serverVolume    = "abx-server"
	// Only the init container sees the Secret, at secretDir.
	secretVolume = "abx-launch"
	secretDir    = "/launch"
	launchKey    = "launch"
	tokenKey     = "token"
	// maxLaunchBytes leaves room for the token in a Secret.
	maxLaunchBytes = corev1.MaxSecretSize - 1<<10
)

// complete checks a spec and fills in the provider's defaults.
func (p *Provider) complete(spec provider.Spec) (_ provider.Spec, err error) {
	if err := spec.Check(p); err != nil {
		return spec, err
	}
	r, usual := &spec.Resources, p.options.Resources
	r.CPUs, r.MemoryMiB, r.DiskMiB = cmp.Or(r.CPUs, usual.CPUs), cmp.Or(r.MemoryMiB, usual.MemoryMiB), cmp.Or(r.DiskMiB, usual.DiskMiB)
	switch spec.Lifetime = cmp.Or(spec.Lifetime, provider.DefaultLifetime); {
	case p.options.InitImage == "":
		return spec, contract.ErrConfig.Errorf("the %s provider has no init image, which brings abx-server into a Pod", Name).
			Suggest("Run `abx provider setup --init-image REGISTRY/abx-init:TAG`, and put that name in ABX_KUBERNETES_INIT_IMAGE.")
	case r.Processes != 0 || usual.Processes != 0:
		return spec, contract.ErrFeatureNotSupported.Errorf("the %s provider cannot limit processes", Name).
			Suggest("Leave it out. The kubelet's podPidsLimit limits every Pod of a node.")
	case spec.Lifetime > p.options.MaxLifetime:
		return spec, contract.ErrInvalidArgument.Errorf("the lifetime %v is above the maximum of %v", spec.Lifetime, p.options.MaxLifetime).
			Suggest("Ask for less, or raise " + Name + ".max_lifetime.")
	}
	if _, err := gpuLimits(spec.GPU); err != nil {
		return spec, err
	}
	spec.Image, err = containers.ImageOf(spec)
	return spec, cmp.Or(err, resources.Check(*r))
}

func (p *Provider) startTimeout() time.Duration {
	return containers.StartTimeout + p.options.ScheduleTimeout
}

// secretData returns what a sandbox's Secret holds.
func (p *Provider) secretData(spec provider.Spec) (map[string][]byte, error) {
	description, token, err := containers.Describe(spec, p.startTimeout(), p.needsGateway(spec))
	data := map[string][]byte{launchKey: description, tokenKey: []byte(token)}
	if err == nil && p.needsGateway(spec) {
		data[gatewayKey], err = containers.DescribeGateway(spec, false)
	}
	if len(description)+len(data[gatewayKey]) > maxLaunchBytes {
		return nil, contract.ErrInvalidArgument.Errorf("the variables and the policy are larger than the 1 MiB of a Secret").
			Suggest("Put large values in files, not in the environment.")
	}
	return data, err
}

// pod describes a sandbox. from is the snapshot that it starts from, or nil.
func (p *Provider) pod(id string, spec provider.Spec, from *snapshot) *corev1.Pod {
	image, args := spec.Image, []string{"serve"}
	if from != nil {
		image, args = from.image(), []string{control.TrackArg, control.RestoreArg}
	} else if p.registry != nil {
		args = []string{control.TrackArg}
	}
	server := container(serverContainer, image, spec.Resources, args...)
	gpus, _ := gpuLimits(spec.GPU) // complete has checked it
	maps.Copy(server.Resources.Limits, gpus)
	server.Env = []corev1.EnvVar{{Name: control.LaunchEnv, Value: containers.InjectedSource}}
	// The probe only tells us that the server listens. It is never to end the container.
	server.StartupProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(control.InjectedPort)}},
		PeriodSeconds: 1, FailureThreshold: math.MaxInt32,
	}
	for _, capability := range containers.Capabilities() {
		server.SecurityContext.Capabilities.Add = append(server.SecurityContext.Capabilities.Add, corev1.Capability(capability))
	}
	if spec.User != "" || spec.Accounts {
		// Only root can become another user. Otherwise the server is the image's user, whom we do not know.
		runAsRoot(&server)
	}
	install := container(initContainer, p.options.InitImage, spec.Resources, control.InstallArg, secretDir+"/"+launchKey)
	install.Command = nil // its own entrypoint
	install.VolumeMounts = append(install.VolumeMounts, corev1.VolumeMount{Name: secretVolume, MountPath: secretDir, ReadOnly: true})

	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: namePrefix + id, Labels: map[string]string{containers.IDLabel: id},
			Annotations: map[string]string{
				containers.RecordLabel:       containers.NewRecord(spec).String(),
				containers.StartByAnnotation: time.Now().Add(p.startTimeout()).UTC().Format(time.RFC3339Nano),
			},
		},
		Spec: corev1.PodSpec{
			InitContainers: []corev1.Container{install}, Containers: []corev1.Container{server},
			Volumes: []corev1.Volume{
				{Name: serverVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
				// The Secret of an earlier Pod with this id may not have been collected yet.
				secretKeyVolume(secretVolume, namePrefix+id+"-"+ids.New(""), launchKey),
			},
			RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
			ActiveDeadlineSeconds:        new(int64(p.options.MaxLifetime.Seconds())),
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			SecurityContext: &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
			NodeSelector:    p.options.NodeSelector,
		},
	}
	if spec.Accounts && spec.User == "" {
		// The cluster tells nobody who the image's user is, but runs this container as that user.
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, container(userContainer, image, spec.Resources, control.NoteUserArg))
	}
	if p.needsGateway(spec) {
		p.addGateway(pod)
	}
	if p.options.RuntimeClass != "" {
		pod.Spec.RuntimeClassName = &p.options.RuntimeClass
	}
	for _, name := range p.options.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return pod
}

// container describes one that runs abx-server with args. Each has the limits, as a quota demands.
func container(name, image string, r provider.Resources, args ...string) corev1.Container {
	limits := corev1.ResourceList{}
	for kind, amount := range map[corev1.ResourceName]*resource.Quantity{
		corev1.ResourceCPU:              resource.NewMilliQuantity(int64(r.CPUs*1000), resource.DecimalSI),
		corev1.ResourceMemory:           resource.NewQuantity(r.MemoryMiB<<20, resource.BinarySI),
		corev1.ResourceEphemeralStorage: resource.NewQuantity(r.DiskMiB<<20, resource.BinarySI),
	} {
		if !amount.IsZero() {
			limits[kind] = *amount
		}
	}
	return corev1.Container{
		Name: name, Image: image, Command: []string{control.InjectedServer}, Args: args,
		Resources:                corev1.ResourceRequirements{Limits: limits, Requests: limits},
		VolumeMounts:             []corev1.VolumeMount{{Name: serverVolume, MountPath: control.InjectedDir}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func secretKeyVolume(name, secret, key string) corev1.Volume {
	source := &corev1.SecretVolumeSource{SecretName: secret, Items: []corev1.KeyToPath{{Key: key, Path: key}}}
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: source}}
}

func (s sandbox) secretName() string {
	for _, volume := range s.Spec.Volumes {
		if volume.Name == secretVolume && volume.Secret != nil {
			return volume.Secret.SecretName
		}
	}
	return s.Name
}

// secret describes the Secret of a Pod, which is collected with it.
func (s sandbox) secret(data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{Immutable: new(true), Data: data, ObjectMeta: metav1.ObjectMeta{
		Name: s.secretName(), Labels: map[string]string{containers.IDLabel: s.id()},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: s.Name, UID: s.UID}},
	}}
}
