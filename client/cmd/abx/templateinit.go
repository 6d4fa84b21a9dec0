package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/catalog"
	"github.com/agent-sandbox-go/abx/client/internal/scaffold"
	"github.com/agent-sandbox-go/abx/client/template"
	"github.com/agent-sandbox-go/abx/contract"
)

func (a *app) initCommand() *cobra.Command {
	var (
		options                    scaffold.Options
		prompt                     promptFlags
		from                       string
		list, force, adopt, dryRun bool
	)
	command := &cobra.Command{Use: "init [DIR]", Short: "Write a new template", Args: cobra.MaximumNArgs(1)}
	command.Example = `  abx template init greeter -t python
  abx template init charts --prompt "Python with pandas and matplotlib"`
	flags := command.Flags()
	flags.StringVarP((*string)(&options.Kind), "type", "t", "", "go (the default), python, node or minimal")
	flags.StringVar(&options.Name, "name", "", "the template's name (default the directory's)")
	flags.StringVar(&from, "from", "", "copy this `template` instead")
	flags.BoolVar(&adopt, "adopt", false, "make a template of the project that is in the directory")
	flags.BoolVar(&force, "force", false, "replace files that exist")
	flags.BoolVar(&dryRun, "dry-run", false, "only list the files")
	flags.BoolVar(&list, "list", false, "list the types")
	command.MarkFlagsMutuallyExclusive("from", "type")
	command.MarkFlagsMutuallyExclusive("from", "adopt")
	prompt.addTo(command)
	return a.configured(command, func(command *cobra.Command, _ []string) error {
		if flags.Changed("prompt") {
			r := promptRun{app: a, promptFlags: prompt, dir: flags.Arg(0), name: options.Name, force: force, dryRun: dryRun}
			return r.run(command.Context())
		}
		if list {
			var rows [][]string
			for _, kind := range slices.Sorted(maps.Keys(scaffold.Kinds)) {
				rows = append(rows, row(kind, scaffold.Kinds[kind]))
			}
			return a.show(scaffold.Kinds, rows...)
		}
		dir := cmp.Or(flags.Arg(0), ".")
		if adopt {
			if _, err := os.Stat(dir); err != nil {
				return contract.AsError(err).Suggest("Give --adopt the directory of a project.")
			}
			options.Project, options.Kind = dir, cmp.Or(options.Kind, scaffold.Detect(dir))
		}
		options.Kind = scaffold.Kind(strings.ToLower(string(cmp.Or(options.Kind, scaffold.Go))))
		if scaffold.Kinds[options.Kind] == "" {
			return usageError(command, fmt.Errorf("the type %q is not one of go, python, node and minimal", options.Kind))
		}
		options.Name, options.Profile = cmp.Or(options.Name, nameAfter(dir)), a.profile()
		if err := catalog.CheckName(options.Name); err != nil {
			return contract.AsError(err).Suggest("Give another with --name.")
		}
		files := map[string]newFile{}
		if from == "" {
			for name, content := range scaffold.Files(options) {
				// A project keeps what it has, and anyone's list of ignored files stays.
				if _, err := os.Lstat(filepath.Join(dir, name)); err != nil || name == template.FileName || !adopt && name != ".dockerignore" {
					files[name] = newFile{content, 0o666}
				}
			}
		} else if source, err := a.fetchTemplate(command.Context(), from, a.index(), a.templates()); err != nil {
			return err
		} else if files, err = copyTemplate(source, options.Name); err != nil {
			return err
		}
		return a.writeTemplate(dir, files, force, dryRun)
	})
}

type newFile struct {
	content []byte
	mode    fs.FileMode
}

func nameAfter(dir string) string {
	absolute, _ := filepath.Abs(dir) // an empty name is refused later
	return strings.Trim(regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(filepath.Base(absolute)), "-"), "-")
}

// copyTemplate reads a template's regular files, under a new name.
func copyTemplate(dir, name string) (map[string]newFile, error) {
	if _, err := template.Load(dir); err != nil {
		return nil, err
	}
	files, source := map[string]newFile{}, os.DirFS(dir)
	return files, fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules") {
			return fs.SkipDir
		} else if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		content, err := fs.ReadFile(source, path)
		if path == template.FileName {
			content = regexp.MustCompile(`(?m)^(\x{feff}?)name:[^\r\n]*`).ReplaceAll(content, []byte(`${1}name: "`+name+`"`))
		}
		files[path] = newFile{content, info.Mode().Perm() | 0o200}
		return err
	})
}

// writeTemplate writes nothing if one file is in the way.
func (a *app) writeTemplate(dir string, files map[string]newFile, force, dryRun bool) error {
	names := slices.Sorted(maps.Keys(files))
	var paths []string
	for _, name := range names {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); err == nil && !force {
			return contract.ErrAlreadyExists.Errorf("%s exists already", path).
				Suggest("Name another directory, add --adopt for a project that is there, or --force to replace the file.")
		}
		paths = append(paths, path)
	}
	if !dryRun {
		for i, name := range names {
			if err := os.MkdirAll(filepath.Dir(paths[i]), 0o777); err != nil {
				return err
			}
			if err := os.WriteFile(paths[i], files[name].content, files[name].mode); err != nil {
				return err
			}
		}
		defer a.note("Next: abx template build %s", dir)
	}
	return a.show(paths, column(paths)...)
}
