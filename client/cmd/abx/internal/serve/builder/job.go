package builder

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/cmd/abx/internal/serve/store"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

const (
	// The steps that E2B's SDKs know by name. The others go by their number.
	baseStep, finalStep = "base", "finalize"

	// A build's sandbox has short lifetimes that are renewed, so it ends soon after a copy that dies.
	// The first has room for a ready command.
	firstLifetime, renewedLifetime = 2 * time.Minute, 30 * time.Second
)

// job is one attempt at a build.
type job struct {
	*Builder
	build store.Build
	log   *buildLog
	// existing are the layers' snapshots that the provider had when the attempt began.
	existing map[string]provider.Snapshot
}

// Spec returns what a sandbox of a stage is created with.
func Spec(stage store.Stage, resources provider.Resources) provider.Spec {
	env := map[string]string{}
	maps.Copy(env, stage.Env)
	return provider.Spec{
		Template: stage.Template, Image: stage.Image, Snapshot: stage.Snapshot, Env: env, User: stage.User, Workdir: stage.Workdir,
		Accounts: stage.Accounts, Policy: stage.Policy, Resources: resources,
	}
}

// Within returns the CPUs and memory that a template wants, as far as the operator's limits allow.
func Within(limits, wanted provider.Resources) provider.Resources {
	limits.CPUs = min(cmp.Or(limits.CPUs, wanted.CPUs), cmp.Or(wanted.CPUs, limits.CPUs))
	limits.MemoryMiB = min(cmp.Or(limits.MemoryMiB, wanted.MemoryMiB), cmp.Or(wanted.MemoryMiB, limits.MemoryMiB))
	return limits
}

func (j *job) run(ctx context.Context) (err error) {
	recipe, progress := j.build.Recipe, &j.build.Progress
	j.log.step = baseStep
	if j.build.Attempts >= maxAttempts {
		return fmt.Errorf("the build was cut short %d times", j.build.Attempts)
	} else if j.build.Attempts > 0 || progress.Done > 0 {
		j.log.say(ctx, levelWarn, "The build was interrupted, and goes on after its last finished step")
	}
	release, err := j.awaitRoom(ctx)
	if err != nil {
		return err
	}
	defer release()
	if j.existing, err = j.layerSnapshots(ctx); err != nil {
		return err
	}
	if progress.Done == 0 {
		progress.Resources = Within(j.Limits, recipe.Resources)
		if progress.Resources.CPUs < recipe.Resources.CPUs || progress.Resources.MemoryMiB < recipe.Resources.MemoryMiB {
			j.log.say(ctx, levelWarn, "This service gives a sandbox less CPU or memory than was asked for")
		}
	}
	steps := append([]store.Step{{Type: fromType, Args: []string{recipe.From}, Force: recipe.Force}}, recipe.Steps...)
	for i := progress.Done; i < len(steps); i++ {
		if i > 0 {
			j.log.step = strconv.Itoa(i)
		}
		forced := slices.ContainsFunc(steps[:i+1], func(step store.Step) bool { return step.Force })
		if progress.Stage, err = j.cachedOrRun(ctx, fmt.Sprintf("[%d/%d]", i+1, len(steps)), steps[i], forced); err != nil {
			return err
		}
		progress.Done++
		if err := j.Store.SaveProgress(ctx, j.build); err != nil {
			return err
		}
	}
	j.log.step = finalStep
	return j.finalize(ctx)
}

func (j *job) awaitRoom(ctx context.Context) (release func(), err error) {
	for told := false; ; told = true {
		release, err := j.Reserve(ctx, j.build.TeamID)
		if !errors.Is(err, contract.ErrQuotaExceeded) && !errors.Is(err, contract.ErrRateLimited) {
			return release, err
		}
		if !told {
			j.log.say(ctx, levelInfo, "Waiting for room, since %s", contract.AsError(err).Message)
		}
		if !await(ctx, renewInterval, nil) {
			return nil, ctx.Err()
		}
	}
}

// cachedOrRun returns the stage after a step. The cache key holds the snapshot before the step, so
// a step that is run again leaves all later ones without a match.
func (j *job) cachedOrRun(ctx context.Context, label string, step store.Step, forced bool) (store.Stage, error) {
	before := j.build.Progress.Stage
	step.Force = false
	key, err := json.Marshal([]any{before, step})
	if err != nil {
		return before, err
	}
	if !forced {
		cached, err := j.Store.CachedStage(ctx, j.build.TeamID, string(key))
		if err != nil {
			return before, err
		}
		if cached != nil && j.existing[cached.Snapshot].ID != "" {
			j.log.say(ctx, levelInfo, "CACHED %s %s", label, describe(step))
			return *cached, nil
		}
	}
	j.log.say(ctx, levelInfo, "%s %s", label, describe(step))
	after, err := j.apply(ctx, before, step)
	if err != nil || after.Snapshot == before.Snapshot {
		return after, err
	}
	return after, j.Store.AddLayer(ctx, j.build, string(key), after)
}

func (j *job) apply(ctx context.Context, stage store.Stage, step store.Step) (store.Stage, error) {
	_, canSave := Snapshotter(j.Provider)
	// A base with memory is saved again, without its running start command.
	if step.Type == fromType && stage.Snapshot != "" && !j.savesMemory() {
		return stage, nil
	}
	sb, end, err := j.boot(ctx, &stage, false)
	if err != nil {
		return stage, err
	}
	defer end()
	w := &workbench{job: j, sandbox: sb, stage: stage}
	w.stage.Env = Spec(stage, provider.Resources{}).Env // a copy, and never nil
	if err := kinds[step.Type].apply(w, ctx, step); err != nil {
		return stage, err
	}
	switch {
	case !w.changedFiles, !canSave && step.Type == fromType:
		return w.stage, nil
	case !canSave:
		return stage, contract.ErrFeatureNotSupported.Errorf("the %s provider cannot take snapshots, so a step cannot change files: put them into the image", j.Provider.Name())
	}
	return j.save(ctx, sb, w.stage)
}

func (j *job) savesMemory() bool {
	return slices.Contains(j.Provider.Features(), provider.FeatureMemorySnapshot)
}

// save returns a stage that starts from the sandbox as it is now.
func (j *job) save(ctx context.Context, sb *client.Sandbox, stage store.Stage) (store.Stage, error) {
	_, id, _ := strings.Cut(sb.ID(), ":")
	snapshot, err := j.Provider.(provider.Snapshotter).Snapshot(ctx, id, map[string]string{layerMetadata: j.label})
	if err == nil {
		stage.Template, stage.Image, stage.Edition, stage.Snapshot = "", "", "", snapshot.ID
	}
	return stage, err
}

// finalize starts a sandbox as every user of the template will, to see that it gets ready. Where a
// snapshot holds memory, that sandbox becomes the template, or else each create would be a boot.
func (j *job) finalize(ctx context.Context) error {
	stage := &j.build.Progress.Stage
	stage.Env = Spec(*stage, provider.Resources{}).Env
	if start := j.build.Recipe.StartCmd; start != "" {
		j.log.say(ctx, levelInfo, "Running the start command: %s", start)
		stage.Env[control.StartEnv], stage.Env[control.ReadyEnv] = inLoginShell(start), ""
	}
	if ready := j.build.Recipe.ReadyCmd; ready != "" {
		j.log.say(ctx, levelInfo, "Waiting for the ready command: %s", ready)
		stage.Env[control.ReadyEnv] = inLoginShell(ready)
	}
	sb, end, err := j.boot(ctx, stage, true)
	if err != nil {
		return err
	}
	defer end()
	if !j.savesMemory() {
		return nil
	}
	if *stage, err = j.save(ctx, sb, *stage); err != nil {
		return err
	}
	return j.Store.AddLayer(ctx, j.build, finalStep+" "+j.build.ID, *stage) // no step has this key
}

// boot starts a sandbox that lives until end is called, or this process dies.
func (j *job) boot(ctx context.Context, stage *store.Stage, withStartCommand bool) (sb *client.Sandbox, end func(), err error) {
	if sb, err = j.create(ctx, stage, withStartCommand); err != nil {
		return nil, nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	go func() {
		for await(ctx, renewedLifetime/6, nil) {
			_ = sb.SetLifetime(ctx, renewedLifetime) // the next turn tries again, and a step notices the end
		}
	}()
	return sb, func() {
		stop()
		sb.Kill(ctx)
	}, nil
}

// create asks for what a template has on E2B: real accounts, and its own CPUs and memory. The SDKs send
// the last two by default, so a machine that cannot give them builds without, and says so. The
// operator's limits always hold.
func (j *job) create(ctx context.Context, stage *store.Stage, withStartCommand bool) (sb *client.Sandbox, err error) {
	progress := &j.build.Progress
	accountChoices := []bool{stage.Accounts}
	if progress.Done == 0 && !stage.Accounts {
		accountChoices = []bool{true, false}
	}
	for _, accounts := range accountChoices {
		for _, resources := range slices.Compact([]provider.Resources{progress.Resources, j.Limits}) {
			spec := Spec(*stage, resources)
			spec.Accounts, spec.Lifetime, spec.Metadata = accounts, firstLifetime, map[string]string{buildMetadata: j.build.ID}
			if progress.Done == 0 {
				spec.User = "" // the template's may not exist yet
			}
			if !withStartCommand {
				spec.Env[control.StartEnv], spec.Env[control.ReadyEnv] = "", ""
			}
			if sb, err = j.Client.Create(ctx, spec); errors.Is(err, contract.ErrFeatureNotSupported) {
				continue
			} else if err != nil {
				return nil, err
			}
			if accounts != accountChoices[0] {
				j.log.say(ctx, levelWarn, "This service cannot give separate accounts, so the template's user and root are one")
			}
			if resources != progress.Resources {
				j.log.say(ctx, levelWarn, "This service cannot limit a template's CPUs and memory")
			}
			stage.Accounts, progress.Resources = accounts, resources
			return sb, nil
		}
	}
	return nil, err
}
