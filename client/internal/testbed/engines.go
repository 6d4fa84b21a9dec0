package testbed

import (
	"os"
	"testing"
)

// Image returns the BusyBox image on which to test a container engine or a cluster. These
// are the user's, so a test touches one only if the variable says that it may, in CI too.
func Image(t testing.TB, variable string) string {
	t.Helper()
	image := os.Getenv(variable)
	if image == "" {
		t.Skipf("set %s to a BusyBox image, such as busybox:1.37, to run this test: see docs/contributing.md", variable)
	}
	return image
}

// The variables of [Image].
const (
	DockerImageEnv     = "ABX_TEST_DOCKER_IMAGE"
	KubernetesImageEnv = "ABX_TEST_KUBERNETES_IMAGE"
)
