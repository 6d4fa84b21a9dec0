package plugin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/epp"
	"github.com/agent-sandbox-go/abx/client/internal/plugin/manifest"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// record is a sandbox as a plugin describes it.
type record struct {
	ID        string            `json:"sandbox_id"`
	Template  string            `json:"template"`
	Status    string            `json:"status"`
	CreatedAt moment            `json:"created_at"`
	ExpiresAt moment            `json:"expires_at"`
	Metadata  map[string]string `json:"metadata"`
	EnvdURL   string            `json:"envd_url"`
	Token     string            `json:"envd_access_token"`

	// These are abx's additions, which its host for Node uses.
	// EnvdDial is the HOST:PORT to connect to, whatever a URL names. EnvdUser goes with each call.
	EnvdDial string   `json:"envd_dial"`
	EnvdUser string   `json:"envd_user"`
	Warnings []string `json:"warnings"`
}

// moment is a time in RFC 3339 or in seconds since 1970, since plugins use both. Any other is unknown.
type moment struct{ time.Time }

func (m *moment) UnmarshalJSON(encoded []byte) error {
	if seconds, err := strconv.ParseFloat(string(encoded), 64); err == nil {
		m.Time = time.UnixMilli(int64(seconds * 1000))
	} else {
		m.Time, _ = time.Parse(time.RFC3339, strings.Trim(string(encoded), `"`))
	}
	return nil
}

func (r record) info() (info provider.Info, isLive bool) {
	state, isLive := map[string]provider.State{
		"": provider.StateRunning, "running": provider.StateRunning, "creating": provider.StateCreating, "paused": provider.StatePaused,
	}[strings.ToLower(r.Status)]
	return provider.Info{
		ID: r.ID, State: state, Template: r.Template, Metadata: e2bapi.Visible(r.Metadata), CreatedAt: r.CreatedAt.Time, Deadline: r.ExpiresAt.Time, Warnings: r.Warnings,
	}, isLive
}

func (p *program) handle(r record) (*provider.Handle, error) {
	info, isLive := r.info()
	switch {
	case !p.IsID(r.ID):
		return nil, contract.ErrPluginProtocol.Errorf("the plugin %s has given the sandbox_id %.100q, which is not letters, digits, dashes and underscores", p.Name(), r.ID)
	case !isLive:
		return nil, contract.ErrSandboxNotFound.Errorf("the sandbox %s:%s is %.20q", p.Name(), r.ID, r.Status)
	}
	handle := &provider.Handle{Info: info, Token: r.Token, Hosted: &provider.Hosted{User: r.EnvdUser}}
	handle.Hosted.Port = func(port int) provider.Route { return p.route(r, port) }
	if !isWebAddress(r.EnvdURL) {
		handle.Token = p.tokenOf(r.ID)
	}
	return handle, nil
}

func (p *program) tokenOf(id string) string {
	sum := sha256.Sum256([]byte(p.tokenSeed + id))
	return hex.EncodeToString(sum[:])
}

func (p *program) route(r record, port int) provider.Route {
	// A gateway that serves every sandbox at one address tells them apart by these.
	route := provider.Route{Header: http.Header{e2bapi.SandboxHeader: {r.ID}, e2bapi.PortHeader: {strconv.Itoa(port)}}}
	if r.EnvdDial != "" {
		route.Dial = func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", r.EnvdDial)
		}
	}
	isService := port == provider.EnvdPort || port == provider.InterpreterPort || port == provider.ServerPort
	switch {
	case isService && isWebAddress(r.EnvdURL):
		route.URL = besideEnvd(strings.TrimSuffix(r.EnvdURL, "/"), port)
		return route
	case port == provider.EnvdPort:
		return provider.Route{URL: "http://localhost", Dial: bridge{p, about{r.ID}}.dial}
	case port == provider.InterpreterPort:
		return deadEnd(contract.ErrFeatureNotSupported.Errorf("the plugin %s gives no envd_url, and EPP/1 has no calls for code cells", p.Name()))
	}
	var found struct {
		URL     string
		Headers map[string]string
	}
	err := p.need(manifest.Ports)
	if err == nil {
		err = p.client.Call(context.Background(), epp.Request{Method: "ports.url", Result: &found, Repeatable: true, Params: struct {
			about
			Port int `json:"port"`
		}{about{r.ID}, port}})
	}
	if err == nil && !isWebAddress(found.URL) {
		err = contract.ErrPluginProtocol.Errorf("the plugin %s has given no URL for the port %d", p.Name(), port)
	}
	if err != nil {
		return deadEnd(err)
	}
	route.URL = strings.TrimSuffix(found.URL, "/")
	for name, value := range found.Headers {
		route.Header.Set(name, value)
	}
	return route
}

// besideEnvd changes the port that an envd's URL has at the start of its host, or at the end of its path.
func besideEnvd(url string, port int) string {
	envd, wanted := strconv.Itoa(provider.EnvdPort), strconv.Itoa(port)
	if before, found := strings.CutSuffix(url, "/"+envd); found {
		return before + "/" + wanted
	}
	return strings.Replace(url, "://"+envd+"-", "://"+wanted+"-", 1)
}

func deadEnd(err error) provider.Route {
	return provider.Route{URL: "http://localhost", Dial: func(context.Context) (net.Conn, error) { return nil, err }}
}
