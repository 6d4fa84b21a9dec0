package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/agent-sandbox-go/abx/client/internal/poll"
	"github.com/agent-sandbox-go/abx/contract"
)

const grantRole = "Grant the Role of client/provider/kubernetes/manifests/rbac.yaml."

// api is a client of one namespace. A typed client would link, and at every start register,
// all of Kubernetes' API groups.
type api struct {
	*rest.RESTClient
	config    *rest.Config
	namespace string
}

func newAPI(given *rest.Config, namespace string) (*api, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(given)
	config.APIPath, config.GroupVersion, config.UserAgent = "/api", &corev1.SchemeGroupVersion, "abx/"+contract.Version
	config.NegotiatedSerializer, config.WarningHandler = serializer.NewCodecFactory(scheme).WithoutConversion(), rest.NoWarnings{}
	if config.QPS == 0 {
		config.QPS = -1 // the default allows five calls a second, and the API server has its own limits
	}
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, contract.ErrConfig.Errorf("the cluster's configuration: %w", err).Suggest("Check that kubectl works with it.")
	}
	return &api{RESTClient: client, config: config, namespace: namespace}, nil
}

func (a *api) on(request *rest.Request, resource corev1.ResourceName) *rest.Request {
	return request.Namespace(a.namespace).Resource(string(resource))
}

func (a *api) pod(ctx context.Context, name string) (sandbox, error) {
	s := sandbox{&corev1.Pod{}}
	return s, a.on(a.Get(), corev1.ResourcePods).Name(name).Do(ctx).Into(s.Pod)
}

func (a *api) annotate(ctx context.Context, s sandbox, key, value string) error {
	// With the UID, the patch fails on a later Pod of the same name.
	change := metav1.ObjectMeta{UID: s.UID, Annotations: map[string]string{key: value}}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: change})
	if err != nil {
		return err
	}
	return a.on(a.Patch(types.MergePatchType), corev1.ResourcePods).Name(s.Name).Body(patch).Do(ctx).Error()
}

// follow shows each state of a Pod to done, until that says so or fails. For a Pod that
// is gone it returns the API's NotFound.
func (a *api) follow(ctx context.Context, s sandbox, done func(sandbox) (bool, error)) error {
	gone := apierrors.NewNotFound(corev1.Resource("pods"), s.Name)
	// The API server ends a watch whenever it likes.
	return poll.Until(ctx, func() (bool, error) {
		now, err := a.pod(ctx, s.Name)
		if err != nil {
			return false, err
		} else if now.UID != s.UID {
			return false, gone
		}
		if finished, err := done(now); finished || err != nil {
			return finished, err
		}
		watcher, err := a.on(a.Get(), corev1.ResourcePods).Param("watch", "true").Param("timeoutSeconds", "5").
			Param("fieldSelector", "metadata.name="+s.Name).Param("resourceVersion", now.ResourceVersion).Watch(ctx)
		if err != nil {
			return false, err
		}
		defer watcher.Stop()
		for event := range watcher.ResultChan() {
			if event.Type == watch.Deleted {
				return false, gone
			}
			if pod, ok := event.Object.(*corev1.Pod); ok {
				if finished, err := done(sandbox{pod}); finished || err != nil {
					return finished, err
				}
			}
		}
		return false, nil
	})
}

// explainFor is explain for a call on a sandbox's Pod or Secret.
func (p *Provider) explainFor(ctx context.Context, id, doing string, err error) error {
	if apierrors.IsNotFound(err) {
		return p.notFound(id)
	}
	return p.explain(ctx, doing, err)
}

// explain returns the coded form of the API's error, and nil for nil.
func (p *Provider) explain(ctx context.Context, doing string, err error) error {
	_, coded := errors.AsType[*contract.Error](err)
	_, answered := errors.AsType[*apierrors.StatusError](err)
	failure := func(kind contract.ErrorKind, remedy string) error {
		return kind.Errorf("%s in the namespace %s: %w", doing, p.api.namespace, err).Suggest(remedy)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return contract.AsError(context.Cause(ctx))
	case coded:
		return err
	case !answered:
		return failure(contract.ErrProvider, "Check that kubectl reaches "+p.api.config.Host+".")
	case apierrors.IsUnauthorized(err):
		return failure(contract.ErrAuthentication, "Log in to the cluster again.")
	case apierrors.IsNotFound(err):
		return failure(contract.ErrConfig, "Create the namespace, or name another in "+Name+".namespace.")
	case apierrors.IsInvalid(err):
		return failure(contract.ErrInvalidArgument, "Correct the field that the message names, in the request or the provider's settings.")
	// Quotas, permissions and admission rules share one status.
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " quota: "):
		return failure(contract.ErrQuotaExceeded, "Kill other sandboxes, give limits that fit, or raise the namespace's ResourceQuota.")
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot "):
		return failure(contract.ErrAuthentication, grantRole)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "NET_ADMIN"):
		return failure(contract.ErrFeatureNotSupported, "Egress rules, secrets and no network need a container with NET_ADMIN. Use a namespace whose Pod Security level is privileged.")
	case apierrors.IsForbidden(err):
		return failure(contract.ErrSandboxCreation, "Change the setting or the cluster's rule that the message names.")
	}
	return failure(contract.ErrProvider, "Try again, and see `kubectl get events` if it lasts.")
}
