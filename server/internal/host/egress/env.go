package egress

import (
	"encoding/pem"
	"os"
	"strconv"
	"strings"

	"github.com/agent-sandbox-go/abx/server/internal/layout"
)

// ProxyEnv returns the variables that lead programs to the proxy.
func ProxyEnv(hostname string) map[string]string {
	proxy := "http://127.0.0.1:" + strconv.Itoa(layout.ProxyPort)
	// These all mean the sandbox itself, which the proxy outside would take for the host.
	own := strings.Join([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0", ".localhost", hostname, layout.HostnameIP, layout.OwnIP}, ",")
	env := map[string]string{"NODE_USE_ENV_PROXY": "1"}
	for name, value := range map[string]string{"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": own} {
		env[name], env[strings.ToLower(name)] = value, value
	}
	return env
}

const authorityFile, bundleFile = "authority.pem", "ca-bundle.pem"

// TrustFiles hold the sandbox's authority, alone and with the roots that the host trusts.
func TrustFiles(authority, roots []byte) map[string][]byte {
	return map[string][]byte{authorityFile: authority, bundleFile: append(certificatesIn(roots), authority...)}
}

// TrustEnv makes programs read those files.
func TrustEnv() map[string]string {
	env := map[string]string{"NODE_EXTRA_CA_CERTS": layout.RuntimeDir + "/" + authorityFile}
	for name := range strings.FieldsSeq("SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO AWS_CA_BUNDLE CARGO_HTTP_CAINFO GRPC_DEFAULT_SSL_ROOTS_FILE_PATH") {
		env[name] = layout.RuntimeDir + "/" + bundleFile
	}
	return env
}

// certificatesIn leaves out the private key that some people keep in the same file.
func certificatesIn(bundle []byte) (kept []byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, "CERTIFICATE") {
			kept = append(kept, pem.EncodeToMemory(block)...)
		}
	}
	return kept
}

// HostRoots returns this machine's file of trusted authorities, or nil.
func HostRoots() []byte {
	for _, path := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	} {
		if roots, err := os.ReadFile(path); err == nil {
			return roots
		}
	}
	return nil
}
