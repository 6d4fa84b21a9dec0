package store

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agent-sandbox-go/abx/contract"
)

const fetchTimeout = 5 * time.Minute

var (
	gitHubName = regexp.MustCompile(`^[A-Za-z0-9][\w-]*/[\w.-]+$`)
	scpAddress = regexp.MustCompile(`^\w[\w.-]*@\w[\w.-]*:[\w./~-]+$`)
	fullCommit = regexp.MustCompile(`^[0-9a-fA-F]{40}$`)
)

// repositoryOf reads the source of a request that names a repository.
func repositoryOf(request Request) (Origin, error) {
	source := strings.TrimPrefix(strings.TrimSpace(request.Source), "git+")
	scheme, rest, hasScheme := strings.Cut(source, "://")
	if !hasScheme {
		rest = source
	}
	rest, subdir, _ := strings.Cut(rest, "//")
	origin := Origin{Type: "git", URL: rest, Ref: strings.TrimSpace(request.Ref), Subdir: strings.Trim(cmp.Or(request.Subdir, subdir), "/")}
	switch {
	case origin.Subdir != "" && !filepath.IsLocal(origin.Subdir), strings.HasPrefix(origin.Ref, "-"), strings.ContainsAny(origin.Ref, ":+* "):
		return origin, contract.ErrInvalidArgument.Errorf("--subdir must be a path inside the repository, and --ref a commit, a tag or a branch")
	case hasScheme:
		origin.URL = scheme + "://" + rest
		return origin, checkURL(origin.URL, request.AllowInsecure, "https", "ssh")
	case gitHubName.MatchString(rest):
		origin.URL = "https://github.com/" + rest
	case !scpAddress.MatchString(rest):
		// The source is not repeated: it may be a URL with a password and a slip in it.
		return origin, contract.ErrPluginInstall.Errorf("the source is neither a directory that exists nor a repository").
			Suggest("Give a directory, a git URL, OWNER/REPO or registry:ID.")
	}
	return origin, nil
}

func checkURL(address string, allowInsecure bool, secure ...string) error {
	parsed, err := url.Parse(address)
	if err != nil || strings.HasPrefix(parsed.Host, "-") {
		return contract.ErrPluginInstall.Errorf("the source is not a well-formed URL")
	}
	if _, hasPassword := parsed.User.Password(); hasPassword || parsed.User != nil && parsed.Scheme != "ssh" {
		return contract.ErrPluginTrust.Errorf("the source's URL has credentials in it").Suggest("Use SSH, or fetch the plugin yourself and install its directory.")
	}
	if !slices.Contains(secure, parsed.Scheme) && (!allowInsecure || !slices.Contains([]string{"http", "git", "file"}, parsed.Scheme)) {
		return contract.ErrPluginTrust.Errorf("%s:// is not a secure way to fetch a plugin", parsed.Scheme).
			Suggest("Use https://. For a source of your own, add --allow-insecure-transport.")
	}
	return nil
}

// fetchRepository never checks files out, so no hook, filter or attribute of the repository takes effect.
func fetchRepository(ctx context.Context, request Request, scratch, draft string) (Origin, Trust, error) {
	origin, err := repositoryOf(request)
	if err != nil {
		return origin, "", err
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	g := git{ctx, scratch, "https:ssh"}
	if request.AllowInsecure {
		g.protocols += ":http:git:file"
	}
	for _, step := range [][]string{
		{"init", "--quiet", "--bare", "--template="},
		{"fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", origin.URL, cmp.Or(origin.Ref, "HEAD")},
		{"rev-parse", "FETCH_HEAD^{commit}"},
	} {
		if origin.Commit, err = g.output(step...); err != nil {
			return origin, "", err
		}
	}
	trust := Unpinned
	// A branch can be given a name of forty digits too.
	if fullCommit.MatchString(origin.Ref) && strings.EqualFold(origin.Ref, origin.Commit) {
		trust = Pinned
	}
	return origin, trust, g.copyTree(origin.Commit+":"+origin.Subdir, newTreeWriter(draft))
}

// git runs in a repository of our own, with none of the user's or the system's configuration.
type git struct {
	ctx            context.Context
	dir, protocols string
}

func (g git) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(g.ctx, "git", slices.Concat([]string{"-c", "http.followRedirects=false", "-c", "transfer.fsckObjects=true"}, args)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_") && !strings.HasPrefix(entry, "GIT_SSL_CA")
	})
	cmd.Env = append(cmd.Env, "GIT_DIR="+g.dir, "GIT_ALLOW_PROTOCOL="+g.protocols, "GIT_TERMINAL_PROMPT=0", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull)
	cmd.WaitDelay = time.Second
	return cmd
}

func (g git) output(args ...string) (string, error) {
	var complaints bytes.Buffer
	cmd := g.command(args...)
	cmd.Stderr = &complaints
	printed, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %.1000q", args[0], err, bytes.TrimSpace(complaints.Bytes()))
	}
	return strings.TrimSpace(string(printed)), nil
}

func (g git) copyTree(tree string, to *treeWriter) error {
	listing, err := g.output("ls-tree", "-r", "-z", tree)
	if err != nil {
		return err
	}
	cat := g.command("cat-file", "--batch")
	requests, err := cat.StdinPipe()
	if err != nil {
		return err
	}
	pipe, err := cat.StdoutPipe()
	if err := cmp.Or(err, cat.Start()); err != nil {
		return err
	}
	defer func() {
		_ = cat.Process.Kill() // it has given all that was wanted, or the install has failed
		_ = cat.Wait()
	}()
	blobs := bufio.NewReader(pipe)
	for entry := range strings.FieldsFuncSeq(listing, func(r rune) bool { return r == 0 }) {
		description, name, _ := strings.Cut(entry, "\t")
		fields := strings.Fields(description) // the mode, the type and the object
		mode, isPlain := map[string]fs.FileMode{"100644": 0o600, "100755": 0o700}[fields[0]]
		if !isPlain {
			return to.add(name, fs.ModeIrregular, nil)
		}
		var object, kind string
		var size int64
		fmt.Fprintln(requests, fields[2])
		if _, err := fmt.Fscanln(blobs, &object, &kind, &size); err != nil {
			return fmt.Errorf("read %q: %w", name, err)
		}
		content := io.LimitReader(blobs, size)
		if err := to.add(name, mode, content); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, io.MultiReader(content, io.LimitReader(blobs, 1))); err != nil { // a line break follows
			return err
		}
	}
	return nil
}
