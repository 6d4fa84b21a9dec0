package localbuild

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/agent-sandbox-go/abx/client"
	"github.com/agent-sandbox-go/abx/client/internal/imagebuild"
	"github.com/agent-sandbox-go/abx/contract"
	"github.com/agent-sandbox-go/abx/contract/control"
)

// running is a RUN, with the settings that its stage had there.
type running struct {
	*job
	stage     *stage
	text      string
	order     control.BuildStep
	user      string
	variables map[string]string
	mounts    []*mount
	offline   bool
}

func (p *planner) planRun(ctx context.Context, s *stage, index int, c *instructions.RunCommand) (func(context.Context) (*layer, error), error) {
	for _, flag := range c.FlagsUsed {
		if flag != "mount" && flag != "network" {
			return nil, unsupported("RUN --%s", flag)
		}
	}
	network := instructions.GetNetwork(c)
	if network == instructions.NetworkHost {
		return nil, unsupported("RUN --network=host").Suggest("Leave it out, and show the build a port of this machine with --host-port.")
	}
	r := &running{
		job: p.job, stage: s, text: step{text: c.String()}.summary(), user: s.image.Config.User,
		variables: s.variables(), offline: network == instructions.NetworkNone,
	}
	for _, wanted := range instructions.GetMounts(c) {
		m, err := p.planMount(ctx, s, index, wanted)
		if err != nil {
			return nil, err
		}
		r.mounts = append(r.mounts, m)
	}
	// A mount inside another must come after it.
	slices.SortStableFunc(r.mounts, func(a, b *mount) int { return cmp.Compare(len(a.Target), len(b.Target)) })

	command := c.ShellDependantCmdLine
	if len(command.Files) > 0 {
		text, isProgram := withDocuments(command)
		command.CmdLine = []string{text}
		if isProgram {
			r.order.Script = text
		}
	}
	if len(command.CmdLine) == 0 {
		return nil, mistake("RUN has no command")
	}
	r.order.Args, r.order.Dir = s.commandLine(command), s.absolute(".")
	return r.do, nil
}

// withDocuments returns the text of a command that has here-documents. A document that stands
// alone is the script itself, and is a program of its own if it begins with #!.
func withDocuments(command instructions.ShellDependantCmdLine) (text string, isProgram bool) {
	line := strings.Join(command.CmdLine, " ")
	if first := command.Files[0]; len(command.Files) == 1 && parser.MustParseHeredoc(line) != nil {
		text = first.Data
		if first.Chomp {
			text = parser.ChompHeredocContent(text)
		}
		return text, strings.HasPrefix(text, "#!")
	}
	lines := []string{line}
	for _, document := range command.Files {
		lines = append(lines, document.Data+document.Name)
	}
	return strings.Join(lines, "\n"), false
}

func (r *running) do(ctx context.Context) (*layer, error) {
	s := r.stage
	// An empty sandbox is cheap, and tells whether there are accounts, on which the result depends.
	if s.sandbox == nil {
		var err error
		if s.sandbox, err = r.startSandbox(ctx); err != nil {
			return nil, err
		}
	}
	files, err := r.filesOf(ctx, s)
	if err != nil {
		return nil, err
	}
	if err := r.completeOrder(files); err != nil {
		return nil, err
	}
	fingerprints, err := r.prepareMounts(ctx, files)
	if err != nil {
		return nil, err
	}
	key := keyOf("run", s.layers(), r.order, r.offline, fingerprints)
	// A sandbox that has its files can take no layer with whiteouts, so from then on each RUN runs.
	if !s.sandbox.isFilled {
		if cached := r.cached(key); cached != nil {
			return cached, nil
		}
	}
	// Under Docker too, a proxy is no part of the cache's key.
	for name, value := range r.args {
		if _, declared := r.variables[name]; isProxyArg(name) && !declared {
			r.order.Env = append(r.order.Env, name+"="+value)
		}
	}
	return r.execute(ctx, files, key)
}

func (r *running) completeOrder(files *tree) error {
	account, err := files.findUser(r.user)
	if err != nil {
		return err
	}
	r.order.UID, r.order.GID, r.order.OneID = uint32(account.Uid), uint32(account.Gid), r.oneID
	for _, group := range account.Sgids {
		r.order.Groups = append(r.order.Groups, uint32(group))
	}
	if !r.oneID && max(account.Uid, account.Gid) > maxAccountID {
		return unsupported("RUN as %s, whose id is above %d", r.user, maxAccountID)
	}
	if _, set := r.variables["HOME"]; !set {
		r.variables["HOME"] = account.Home
	}
	for _, name := range slices.Sorted(maps.Keys(r.variables)) {
		r.order.Env = append(r.order.Env, name+"="+r.variables[name])
	}
	return nil
}

func (r *running) execute(ctx context.Context, files *tree, key string) (*layer, error) {
	box, layers := r.stage.sandbox, r.stage.layers()
	var inputs []func(io.Writer) error
	if box.isFilled {
		for _, id := range layers[box.layers:] {
			inputs = append(inputs, func(to io.Writer) error { return copyFileTo(to, r.store.blobPath(id)) })
		}
	} else {
		inputs = append(inputs, func(to io.Writer) error { return newArchiveWriter(ctx, to).writeTree(files.root) })
	}
	r.order.Fresh, r.order.Layers = !box.isFilled, len(inputs)

	changes, err := r.store.newDraft()
	if err != nil {
		return nil, err
	}
	defer changes.discard()
	outputs := []func(io.Reader) error{func(from io.Reader) error { return copyArchive(changes, from, r.ownerGuesser(files)) }}
	for _, m := range r.mounts {
		inputs = append(inputs, func(to io.Writer) error { return m.send(ctx, to) })
		if m.cacheFile == "" {
			continue
		}
		if m.kept, err = r.store.newDraft(); err != nil {
			return nil, err
		}
		defer m.kept.discard()
		outputs = append(outputs, func(from io.Reader) error { return copyArchive(m.kept, from, func(*tar.Header) {}) })
	}

	var said imagebuild.Tail
	if err := box.step(ctx, r.order, r.offline, inputs, outputs, cmp.Or[io.Writer](r.log, &said)); err != nil {
		return nil, r.explain(err, said)
	}
	box.isFilled, box.layers = true, len(layers)+1
	for _, m := range r.mounts {
		if err := m.keep(); err != nil {
			return nil, err
		}
	}
	return r.store.keepLayer(key, changes)
}

func (r *running) explain(err error, said []byte) error {
	exit, ok := errors.AsType[*client.ExitError](err)
	if !ok {
		return err
	}
	remedy := "Mend what its output names."
	if r.oneID {
		remedy += " If it needs a second account, as su does, this user needs subordinate ids: see docs/accounts.md."
	}
	return contract.ErrProvider.Errorf("%s failed with exit status %d%s", r.text, exit.Code, strings.TrimRight("\n"+string(said), "\n")).Suggest(remedy)
}

// ownerGuesser mends the layer of a sandbox with one id, in which all files seem to be root's. A
// file that was there keeps its owner, and a new one is the current user's.
func (r *running) ownerGuesser(files *tree) func(*tar.Header) {
	return func(header *tar.Header) {
		if !r.oneID {
			return
		}
		header.Uid, header.Gid = int(r.order.UID), int(r.order.GID)
		dirName, name := path.Split(path.Clean("/" + header.Name))
		if _, dir, _ := files.resolve(dirName); dir.isDir() && dir.children[name] != nil {
			header.Uid, header.Gid = dir.children[name].header.Uid, dir.children[name].header.Gid
		}
	}
}

// copyArchive copies one archive, and reads nothing that follows it.
func copyArchive(to io.Writer, from io.Reader, adjust func(*tar.Header)) error {
	reader, writer := tar.NewReader(from), tar.NewWriter(to)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return writer.Close()
		}
		if err != nil {
			return err
		}
		copied := essentials(header)
		copied.Name = header.Name
		adjust(&copied)
		if err := writer.WriteHeader(&copied); err != nil {
			return err
		}
		if _, err := io.Copy(writer, reader); err != nil {
			return err
		}
	}
}
