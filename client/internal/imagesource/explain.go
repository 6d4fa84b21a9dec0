package imagesource

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"runtime"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/agent-sandbox-go/abx/contract"
)

// Explain gives a failure to fetch an image its code and its remedy.
func Explain(ctx context.Context, reference string, err error) error {
	if ctx.Err() != nil {
		return contract.AsError(ctx.Err())
	}
	failure := func(kind contract.ErrorKind) *contract.Error {
		return kind.Errorf("cannot get the image %s: %w", reference, err)
	}
	status := 0
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		status = refusal.StatusCode
	}
	var network interface {
		error
		Timeout() bool
	}
	_, isFile := errors.AsType[*fs.PathError](err)
	switch {
	case status == http.StatusNotFound:
		return failure(contract.ErrTemplateNotFound).Suggest("Check the image's name and tag.")
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return failure(contract.ErrInvalidCredentials).Suggest("Check the image's name. If it is private, run `docker login` or `podman login`.")
	case status == http.StatusTooManyRequests:
		return failure(contract.ErrQuotaExceeded).Suggest("Wait, or log in to the registry for a higher limit.")
	case errors.Is(contract.AsError(err), contract.ErrDiskFull):
		return failure(contract.ErrDiskFull).Suggest("Free space under ABX_HOME, for instance with `abx image prune`.")
	case status != 0 || !isFile && errors.As(err, &network):
		return failure(contract.ErrConnection)
	}
	return failure(contract.ErrSandboxCreation).Suggest("Check that it is a whole Linux image for " + runtime.GOARCH + ".")
}
