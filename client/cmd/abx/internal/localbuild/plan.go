package localbuild

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/linter"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/agent-sandbox-go/abx/client/internal/imagebuild"
	"github.com/agent-sandbox-go/abx/contract"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxExpansion bounds what variables add to one word, since each ENV could double the last.
	maxExpansion = 1 << 20
)

// standardSyntax matches the names of Docker's own Dockerfile frontend, with any registry and tag.
var standardSyntax = regexp.MustCompile(`(^|/)docker/dockerfile(-upstream)?([:@]|$)`)

// planner is the first pass over a Dockerfile.
type planner struct {
	*job
	escape rune
	parsed []instructions.Stage
	// globals are the arguments from before the first FROM, and declared names those of any ARG.
	globals  map[string]string
	declared map[string]bool
	planned  map[int]*stage
	images   map[string]*stage
	// caches has the files of the cache mounts that have been seen.
	caches map[string]bool
	// order has each stage after those that it needs.
	order []*stage
}

// plan returns the stages to build, the target last. Those that it does not need are left out.
func (j *job) plan(ctx context.Context, dockerfile []byte, target string) ([]*stage, error) {
	p := &planner{job: j, globals: platformArgs(), declared: map[string]bool{}, planned: map[int]*stage{}, images: map[string]*stage{}}
	globalArgs, err := p.parse(dockerfile)
	if err != nil {
		return nil, err
	}
	for _, command := range globalArgs {
		if err := p.declare(&command, p.globals, func() map[string]string { return p.globals }); err != nil {
			return nil, j.failedAt(lineOf(command.Location()), err)
		}
	}
	last := len(p.parsed) - 1
	if target != "" {
		var found bool
		if last, found = instructions.HasStage(p.parsed, target); !found {
			return nil, contract.ErrInvalidArgument.Errorf("%s has no stage %q", j.name, target).Suggest("Give --target a name that follows AS in a FROM.")
		}
	}
	if _, err := p.planStage(ctx, last); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(j.args)) {
		if !p.declared[name] && !isProxyArg(name) {
			j.options.Warn("--build-arg " + name + " has no effect, since no ARG that is built declares it")
		}
	}
	return p.order, nil
}

// parse returns the arguments that are declared before the first FROM.
func (p *planner) parse(dockerfile []byte) ([]instructions.ArgCommand, error) {
	if bytes.IndexByte(dockerfile, 0) >= 0 {
		return nil, mistake("%s is not UTF-8 text", p.name).Suggest("Save it as UTF-8, not UTF-16.")
	}
	// The parser would leave a carriage return in each line of a here-document.
	dockerfile = bytes.ReplaceAll(dockerfile, []byte("\r\n"), []byte("\n"))
	if syntax, _, where, found := parser.DetectSyntax(dockerfile); found && !standardSyntax.MatchString(syntax) {
		return nil, p.failedAt(lineOf(where), unsupported("the syntax %s", syntax))
	}
	result, err := parser.Parse(bytes.NewReader(dockerfile))
	if err != nil {
		return nil, p.syntaxError(err)
	}
	stages, globalArgs, err := instructions.Parse(result.AST, linter.New(&linter.Config{SkipAll: true}))
	if err != nil {
		return nil, p.syntaxError(err)
	}
	if len(stages) == 0 {
		return nil, mistake("%s has no FROM", p.name)
	}
	p.escape, p.parsed = result.EscapeToken, stages
	return globalArgs, nil
}

func (p *planner) syntaxError(err error) error {
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
		return p.failedAt(lineOf(located.Locations[0]), mistake("%v", located))
	}
	return mistake("%s: %v", p.name, err)
}

func lineOf(location []parser.Range) int {
	if len(location) == 0 {
		return 1
	}
	return max(1, location[0].Start.Line)
}

// platformArgs are the arguments that a Dockerfile gets without --build-arg.
func platformArgs() map[string]string {
	args := map[string]string{}
	for _, side := range []string{"BUILD", "TARGET"} {
		args[side+"PLATFORM"], args[side+"OS"], args[side+"ARCH"], args[side+"VARIANT"] = "linux/"+runtime.GOARCH, "linux", runtime.GOARCH, ""
	}
	return args
}

// isProxyArg reports whether an argument reaches RUN without an ARG, as it does under Docker.
func isProxyArg(name string) bool {
	return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"}, strings.ToUpper(name))
}

func checkPlatform(platform string) error {
	if !strings.HasPrefix(platform, "linux/") || imagebuild.ArchitectureOf(platform) != runtime.GOARCH {
		return unsupported("the platform %s, since this machine is linux/%s", platform, runtime.GOARCH)
	}
	return nil
}

func (p *planner) planStage(ctx context.Context, index int) (*stage, error) {
	if s, done := p.planned[index]; done {
		return s, nil
	}
	parsed := p.parsed[index]
	parent, err := p.findParent(ctx, index)
	if err != nil {
		return nil, p.placed(lineOf(parsed.Location), err)
	}
	s, err := newStage(parent)
	if err != nil {
		return nil, err
	}
	if _, set := s.variables()["PATH"]; !set {
		s.setEnv("PATH", defaultPath)
	}
	for _, command := range parsed.Commands {
		if err := p.planInstruction(ctx, s, index, command); err != nil {
			return nil, p.placed(lineOf(command.Location()), err)
		}
	}
	p.planned[index], p.order = s, append(p.order, s)
	return s, nil
}

// placedError has its line already. It comes up from a stage that another one needs.
type placedError struct{ error }

func (e placedError) Unwrap() error { return e.error }

func (p *planner) placed(line int, err error) error {
	if _, has := errors.AsType[placedError](err); has {
		return err
	}
	return placedError{p.failedAt(line, err)}
}

func (p *planner) findParent(ctx context.Context, index int) (*stage, error) {
	expand := p.expander(p.globals, false)
	platform, err := expand(p.parsed[index].Platform)
	if err != nil {
		return nil, err
	}
	if platform != "" {
		if err := checkPlatform(platform); err != nil {
			return nil, err
		}
	}
	name, err := expand(p.parsed[index].BaseName)
	if err != nil {
		return nil, err
	}
	if name == "" {
		return nil, mistake("FROM %s names no image", p.parsed[index].BaseName).Suggest("Give the ARG a default, or set it with --build-arg.")
	}
	if earlier, found := instructions.HasStage(p.parsed[:index], name); found {
		return p.planStage(ctx, earlier)
	}
	base, err := p.findImage(ctx, name)
	if err == nil && len(base.image.Config.OnBuild) > 0 {
		return nil, unsupported("ONBUILD, which the image %s has", name)
	}
	return base, err
}

// findSource returns what --from names in the stage with the given index, or nil for the context.
func (p *planner) findSource(ctx context.Context, index int, from string) (*stage, error) {
	if from == "" {
		return nil, nil
	}
	other, err := strconv.Atoi(from)
	if err != nil {
		var isStage bool
		if other, isStage = instructions.HasStage(p.parsed, from); !isStage {
			return p.findImage(ctx, from)
		}
	}
	if other < 0 || other >= index {
		return nil, mistake("%s is not an earlier stage", from)
	}
	return p.planStage(ctx, other)
}

func (p *planner) findImage(ctx context.Context, reference string) (_ *stage, err error) {
	if draft := p.drafts[reference]; draft != nil {
		return draft, nil
	}
	if reference == "scratch" {
		return scratch(), nil
	}
	if p.images[reference] == nil {
		p.images[reference], err = p.fetchImage(ctx, reference)
	}
	return p.images[reference], err
}

// declare sets the arguments of an ARG. Each default may use the ones before it.
func (p *planner) declare(command *instructions.ArgCommand, args map[string]string, variables func() map[string]string) error {
	for _, arg := range command.Args {
		p.declared[arg.Key] = true
		value, isSet := p.args[arg.Key]
		if !isSet && arg.Value != nil {
			var err error
			if value, err = p.expander(variables(), false)(*arg.Value); err != nil {
				return err
			}
			isSet = true
		}
		if !isSet {
			value, isSet = p.globals[arg.Key]
		}
		if isSet {
			args[arg.Key] = value
		}
	}
	return nil
}

// expander replaces the variables in a word. keepQuotes is for the text of a here-document.
func (p *planner) expander(variables map[string]string, keepQuotes bool) instructions.SingleWordExpander {
	return func(word string) (string, error) {
		lex, env := shell.NewLex(p.escape), &meteredEnv{variables: variables}
		lex.SkipProcessQuotes = keepQuotes
		expanded, _, err := lex.ProcessWord(word, env)
		if env.given > maxExpansion {
			return "", mistake("variables may add %d MiB to a value, and here they add more", maxExpansion>>20)
		}
		if err != nil {
			return "", mistake("%v", err)
		}
		return expanded, nil
	}
}

// meteredEnv gives out no more values once they add up to maxExpansion.
type meteredEnv struct {
	variables map[string]string
	given     int
}

func (e *meteredEnv) Keys() []string { return slices.Collect(maps.Keys(e.variables)) }

func (e *meteredEnv) Get(name string) (string, bool) {
	value, isSet := e.variables[name]
	if e.given += len(value); e.given > maxExpansion {
		return "", isSet
	}
	return value, isSet
}
