package kubernetes

import (
	"cmp"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/agent-sandbox-go/abx/client/internal/resources"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

const defaultMaxLifetime = 24 * time.Hour

// Reach is a way to connect to a Pod.
type Reach string

// The ways to reach a Pod.
const (
	ReachAddress     Reach = "address"      // straight to its address
	ReachPortForward Reach = "port-forward" // through the API server
	ReachExec        Reach = "exec"         // through the API server and a process in the Pod, as gVisor and Kata need
)

// Options configure a [Provider]. To create sandboxes it needs InitImage.
type Options struct {
	// InitImage holds abx-server: see `abx provider setup`.
	InitImage string

	// Config leads to the cluster. Nil means as kubectl finds it: $KUBECONFIG, or else
	// ~/.kube/config, or else the cluster that this program runs in.
	Config *rest.Config
	// Context picks one of a kubeconfig's contexts, if Config is nil. Empty means the current one.
	Context string
	// Namespace holds the sandboxes. Empty means the context's, or "default".
	Namespace string
	// Reach, if empty, is [ReachAddress] inside the cluster. Outside it is [ReachPortForward],
	// or [ReachExec] for a Pod that a port-forward cannot reach.
	Reach Reach

	// PullSecrets name the namespace's Secrets for pulling images.
	PullSecrets []string
	// NodeSelector and RuntimeClass are the Pods' nodeSelector and runtimeClassName.
	NodeSelector map[string]string
	RuntimeClass string
	// Resources fill in the limits that a Spec leaves at zero. A Pod requests its limits.
	Resources provider.Resources

	// MaxLifetime is the Pods' activeDeadlineSeconds, which nothing can extend. Zero means 24 hours.
	MaxLifetime time.Duration
	// ScheduleTimeout is how long a Pod may wait for room, as where nodes are added on
	// demand. Zero means that a create fails as soon as the scheduler finds none.
	ScheduleTimeout time.Duration

	// Gateway gives every Pod the second container that otherwise only one with egress rules, secrets
	// or no network gets. It then reaches no private address by default, and its rules can be changed.
	Gateway bool
	// SnapshotRepository is where snapshots are kept, such as registry.example.com/team/snapshots.
	// Empty means that there are none.
	SnapshotRepository string
}

func readSettings(settings provider.Settings) (Options, error) {
	get := func(key string) string { return settings(Name + "." + key) }
	o := Options{
		InitImage: get("init_image"), Context: get("context"), Namespace: get("namespace"), Reach: Reach(strings.ToLower(get("reach"))),
		RuntimeClass: get("runtime_class"), PullSecrets: strings.Fields(strings.ReplaceAll(get("pull_secrets"), ",", " ")),
		SnapshotRepository: get("snapshot_repository"),
	}
	selector := func(text string) (map[string]string, error) { return labels.ConvertSelectorToLabelsMap(text) }
	number := func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }
	count := func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }
	err := cmp.Or(
		parse(&o.Gateway, get, "gateway", strconv.ParseBool, "true or false"),
		parse(&o.NodeSelector, get, "node_selector", selector, "KEY=VALUE pairs, with commas between"),
		parse(&o.Resources.CPUs, get, "cpus", number, "a number"),
		parse(&o.Resources.MemoryMiB, get, "memory_mib", count, "a whole number"),
		parse(&o.Resources.DiskMiB, get, "disk_mib", count, "a whole number"),
		parse(&o.MaxLifetime, get, "max_lifetime", parseDuration, "seconds, or a duration such as 12h"),
		parse(&o.ScheduleTimeout, get, "schedule_timeout", parseDuration, "seconds, or a duration such as 5m"),
	)
	return o, err
}

func parse[T any](into *T, get func(string) string, key string, read func(string) (T, error), form string) (err error) {
	if text := get(key); text != "" {
		if *into, err = read(text); err != nil {
			return contract.ErrConfig.Errorf("the setting %s.%s is %q", Name, key, text).Suggest("Give " + form + ".")
		}
	}
	return nil
}

func parseDuration(text string) (time.Duration, error) {
	if seconds, err := time.ParseDuration(text + "s"); err == nil && strings.Trim(text, "0123456789.") == "" {
		return seconds, nil
	}
	return time.ParseDuration(text)
}

// complete checks the options and fills in their defaults.
func (o *Options) complete() error {
	if o.Config == nil {
		if err := o.loadKubeconfig(); err != nil {
			return err
		}
	}
	o.Namespace, o.MaxLifetime = cmp.Or(o.Namespace, "default"), cmp.Or(o.MaxLifetime, defaultMaxLifetime)
	// The kubelet gives every container this variable, and a kubeconfig may name another cluster.
	if host := os.Getenv("KUBERNETES_SERVICE_HOST"); host != "" && strings.Contains(o.Config.Host, host) {
		o.Reach = cmp.Or(o.Reach, ReachAddress)
	}
	switch o.Reach = cmp.Or(o.Reach, ReachPortForward); {
	case o.Reach != ReachAddress && o.Reach != ReachPortForward && o.Reach != ReachExec:
		return contract.ErrConfig.Errorf("a Pod cannot be reached by %q", o.Reach).Suggest("Say address, port-forward or exec, or nothing.")
	case o.MaxLifetime < time.Second || o.MaxLifetime > 365*24*time.Hour || o.ScheduleTimeout < 0 || o.ScheduleTimeout > time.Hour:
		return contract.ErrConfig.Errorf("the maximum lifetime %v or the schedule timeout %v is out of range", o.MaxLifetime, o.ScheduleTimeout).
			Suggest("Give a second to a year for the first, and at most an hour for the second.")
	}
	return resources.Check(o.Resources)
}

func (o *Options) loadKubeconfig() error {
	overrides := &clientcmd.ConfigOverrides{CurrentContext: o.Context}
	overrides.Context.Namespace = o.Namespace
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.WarnIfAllMissing = false // the error says so
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	var err error
	if o.Config, err = loader.ClientConfig(); err == nil {
		o.Namespace, _, err = loader.Namespace()
	}
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("there is no kubeconfig, and this program is not in a Pod")
	}
	if err != nil {
		return contract.ErrConfig.Errorf("find the cluster: %w", err).Suggest("Set KUBECONFIG to a file with which kubectl works.")
	}
	return nil
}
