package e2bapi_test

import (
	"errors"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/e2bapi"
	"github.com/agent-sandbox-go/abx/client/internal/testbed"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/client/provider/alicloud"
	"github.com/agent-sandbox-go/abx/contract"
)

func TestLifecycle(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		ctx, metadata := t.Context(), map[string]string{"k": "v"}
		var sb *client.Sandbox
		for range 201 {
			sb = must(c.Create(ctx, client.Spec{Metadata: metadata}))
		}
		check(t, sb.SetLifetime(ctx, 1500*time.Millisecond))
		check(t, sb.Pause(ctx))
		check(t, sb.Pause(ctx))
		if state := must(sb.Info(ctx)).State; state != provider.StatePaused {
			t.Errorf("it is %s", state)
		}
		check(t, sb.Resume(ctx))
		if state := must(sb.Info(ctx)).State; state != provider.StateRunning {
			t.Errorf("it is %s", state)
		}
		check(t, sb.Kill(ctx))
		check(t, sb.Kill(ctx))
		testbed.Eventually(t, "the others are listed", func() bool {
			count := 0
			for info, err := range c.List(ctx, client.Filter{}) {
				if err != nil || !maps.Equal(info.Metadata, metadata) {
					t.Fatal(info, err)
				}
				count++
			}
			return count == 200
		})
		for _, id := range []string{sb.ID(), "of-another-cloud"} {
			_, err := c.Connect(ctx, id)
			expectError(t, err, client.ErrSandboxNotFound)
		}
	})
}

func TestAnIDIsKeptAsItIs(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		for _, id := range []string{"sbx-5a830a48-0b3a-44f9-9a74-6ee842a1e42a", "MixedCase1", "Sbx_A.b"} {
			name, _, _ := strings.Cut(must(c.Create(t.Context(), client.Spec{})).ID(), ":")
			t.with(func() { t.boxes[0].id = id })
			for _, typed := range []string{id, name + ":" + id, " " + strings.ToUpper(name) + ":" + id + "\r\n"} {
				sb, err := c.Connect(t.Context(), typed)
				check(t, err)
				if sb.ID() != name+":"+id {
					t.Errorf("%q became %s", typed, sb.ID())
				}
			}
			check(t, c.Kill(t.Context(), name+":"+id))
			t.expectSandboxes(0)
		}
		for _, id := range []string{"..", "../templates/a", "a?b", "a b"} {
			expectError(t, c.Kill(t.Context(), id), client.ErrSandboxNotFound, "is no id")
		}
	})
}

func TestRefusedCreates(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		refused := func(c *client.Client, spec client.Spec, want error, words ...string) error {
			t.Helper()
			_, err := c.Create(t.Context(), spec)
			expectError(t, err, want, words...)
			t.expectSandboxes(0)
			return err
		}
		t.fail(fault{status: 429})
		_ = refused(c, client.Spec{}, client.ErrQuotaExceeded)
		_ = refused(c, client.Spec{Template: "missing"}, client.ErrTemplateNotFound, "template not found")
		_ = refused(c, client.Spec{Image: "debian"}, client.ErrFeatureNotSupported)
		_ = refused(c, client.Spec{Workdir: "/srv"}, client.ErrFeatureNotSupported)
		if err := refused(t.client("s3cret"), client.Spec{}, client.ErrInvalidAPIKey); strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the key shows: %v", err)
		}
		for _, err := range []error{
			refused(c, client.Spec{Template: "private"}, client.ErrTemplateNotFound, "another team"),
			refused(t.client("banned"), client.Spec{}, client.ErrAuthentication, "team is banned"),
		} {
			if errors.Is(err, client.ErrInvalidAPIKey) {
				t.Errorf("a good key is blamed: %v", err)
			}
		}
	})
}

func TestALostReplyMakesOneSandbox(t *testing.T) {
	t.Parallel()
	for name, faults := range map[string][]fault{
		"a 504":                         {{status: 504, makes: true}},
		"a rate limit, a 503 and a cut": {{status: 429, retryAfter: "1"}, {status: 503}, {makes: true}},
		"a 504 that finishes late":      {{status: 504, makes: true, late: true}},
	} {
		t.Run(name, func(t *testing.T) {
			eachCloud(t, func(t *cloud, c *client.Client) {
				t.fail(faults...)
				sb := must(c.Create(t.Context(), client.Spec{}))
				must(sb.Info(t.Context()))
				t.expectSandboxes(1)
			})
		})
	}
}

func TestAFailedCreateLeavesNothing(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		t.fail(fault{status: 429, retryAfter: "1"}, fault{status: 429, retryAfter: "1"}, fault{status: 503}, fault{status: 504, makes: true})
		_, err := c.Create(t.Context(), client.Spec{})
		expectError(t, err, client.ErrConnection)
		t.expectSandboxes(0)
	}, alibaba)
}

func TestRetryKeys(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		keys := []string{"a+b", "a b", "job=42", "k y&", "100%", "%2B", "é/?#;"}
		var creating sync.WaitGroup
		for _, key := range keys {
			creating.Go(func() {
				first, err := c.Create(t.Context(), client.Spec{RetryKey: key})
				if err != nil {
					t.Errorf("%q: %v", key, err)
					return
				}
				again, err := t.client("key").Create(t.Context(), client.Spec{RetryKey: key})
				if err != nil || again.ID() != first.ID() {
					t.Errorf("%q gave %v and then %v: %v", key, first, again, err)
				}
			})
			if served := must(e2bapi.DecodeMetadata(e2bapi.EncodeMetadata(key, key))); served[key] != key {
				t.Errorf("abx serve reads %q as %q", key, served)
			}
		}
		creating.Wait()
		t.expectSandboxes(len(keys))
	})
}

func TestCallersWithOneKeyNeverKillEachOthersSandbox(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		var creating sync.WaitGroup
		for range 8 {
			creating.Go(func() {
				if _, err := c.Create(t.Context(), client.Spec{RetryKey: "key"}); err != nil {
					t.Error(err)
				}
			})
		}
		creating.Wait()
		t.expectSandboxes(1)
	}, currentE2B)
}

func TestAnOlderServiceStillDemandsAToken(t *testing.T) {
	eachCloud(t, func(t *cloud, _ *client.Client) {
		for _, answer := range []object{
			t.noRoute, refusal(405, "Method Not Allowed"), refusal(400, "validation error: method not allowed"),
		} {
			t.with(func() { t.noRoute = answer })
			handle, err := t.provider("key").Create(t.Context(), provider.Spec{})
			if err != nil || handle.Token != "token" {
				t.Errorf("after %v: %+v, %v", answer, handle, err)
			}
		}
	}, olderE2B)
}

func TestE2BCannotDenyADomain(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		sb := must(c.Create(t.Context(), client.Spec{Network: client.Network{Deny: []string{"10.0.0.0/8", "192.0.2.1"}}}))
		named := client.Network{Deny: []string{"10.0.0.0/8", "*.example.com"}}
		_, err := c.Create(t.Context(), client.Spec{Network: named})
		expectError(t, err, client.ErrFeatureNotSupported, "*.example.com", "allow list")
		expectError(t, sb.SetNetwork(t.Context(), named), client.ErrFeatureNotSupported, "*.example.com", "allow list")
		t.expectSandboxes(1)
	}, currentE2B)
}

func TestPauseAndLifetime(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		ctx := t.Context()
		sb := must(c.Create(ctx, client.Spec{Lifetime: time.Minute}))
		t.Run("resuming a running sandbox keeps its deadline", func(t *testing.T) {
			before := must(sb.Info(ctx)).Deadline
			check(t, sb.Resume(ctx))
			if after := must(sb.Info(ctx)).Deadline; !after.Equal(before) {
				t.Errorf("it moved from %v to %v", before, after)
			}
		})
		t.Run("a lifetime that is cut short is an error", func(t *testing.T) {
			check(t, sb.SetLifetime(ctx, maxLifetime/2))
			for _, lifetime := range []time.Duration{2 * maxLifetime, 100 * 365 * 24 * time.Hour} {
				expectError(t, sb.SetLifetime(ctx, lifetime), client.ErrInvalidArgument, "only until")
			}
		})
		t.with(func() { t.boxes[0].busy = true })
		t.Run("a busy sandbox is not reported paused", func(t *testing.T) {
			expectError(t, sb.Pause(ctx), contract.ErrConflict)
		})
		t.with(func() { t.boxes[0].busy = false })
		t.Run("a paused sandbox is not reported gone", func(t *testing.T) {
			check(t, sb.Pause(ctx))
			expectError(t, sb.SetLifetime(ctx, time.Minute), contract.ErrConflict, "Resume")
		})
	}, currentE2B)
}

func TestAlibabaAsksForAnAPIKey(t *testing.T) {
	t.Setenv("ABX_HOME", t.TempDir())
	t.Setenv("ABX_SANDBOX_API_KEY", "")
	_, err := alicloud.New(alicloud.Options{AccessKeyID: "id", AccessKeySecret: "hush"})
	expectError(t, err, client.ErrInvalidAPIKey, "access key pair", "ABX_SANDBOX_API_KEY")
}

func TestAlibabasPortsGetTheToken(t *testing.T) {
	eachCloud(t, func(t *cloud, _ *client.Client) {
		handle := must(t.provider("key").Create(t.Context(), provider.Spec{}))
		route := handle.Hosted.Port(3000)
		sent := route.Header.Get("X-Access-Token") == "token"
		if route.URL != "https://3000-"+handle.Info.ID+".cloud.test" || sent != (t.vendor == alibaba) {
			t.Errorf("got %+v", route)
		}
	})
}

func TestAlibabaIsAskedForVolumesAndAGPU(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		spec := provider.Spec{GPU: "A10", Volumes: []provider.VolumeMount{{Name: "data", Target: "/mnt/data"}}}
		handle, err := t.provider("key").Create(t.Context(), spec)
		if t.vendor != alibaba {
			expectError(t, err, client.ErrFeatureNotSupported, "gpu")
			return
		}
		check(t, err)
		t.with(func() {
			if got := t.boxes[0].extras; got != "A10[{data /mnt/data}]" || len(handle.Info.Warnings) != 1 {
				t.Errorf("the cloud got %s, and the user %q", got, handle.Info.Warnings)
			}
		})
		_, err = c.CreateVolume(t.Context(), "data")
		expectError(t, err, client.ErrFeatureNotSupported)
	})
}

func TestSignedURLsLeadToTheCloudWhereItTakesThem(t *testing.T) {
	eachCloud(t, func(t *cloud, c *client.Client) {
		sb := must(c.Create(t.Context(), client.Spec{}))
		defer sb.Close()
		want := "https://49983-box1.cloud.test/files?path=a"
		if t.vendor == alibaba {
			want = "http://127.0.0.1:"
		}
		if got := must(sb.Files().DownloadURL(t.Context(), "a", time.Minute)); !strings.HasPrefix(got, want) {
			t.Errorf("got %s", got)
		}
	})
}
