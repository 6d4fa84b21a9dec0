package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agent-sandbox-go/abx/client/internal/config"
	"github.com/agent-sandbox-go/abx/client/provider"
	"github.com/agent-sandbox-go/abx/contract"
)

// question is a setting that `config init` sets.
type question struct {
	key, label string
	// flag gives the answer. A question without one is answered by --key-stdin.
	flag     string
	optional bool
}

var (
	regionQuestion = question{key: contract.ConfigRegion, label: "Region", flag: "region"}

	modelQuestions = []question{
		{key: contract.ConfigLLMBaseURL, label: "OpenAI-compatible URL, such as http://localhost:11434/v1", flag: "llm-base-url"},
		{key: contract.ConfigLLMModel, label: "Model", flag: "llm-model"},
		{key: contract.ConfigLLMAPIKey, label: "The model's API key, if it needs one", optional: true},
	}
	buildQuestions = []question{
		regionQuestion,
		{key: contract.ConfigAccessKeyID, label: "Alibaba Cloud access key id", flag: "access-key-id"},
		{key: contract.ConfigAccessKeySecret, label: "Access key secret"},
	}
	providerQuestions = map[string][]question{
		"alicloud-express": {regionQuestion, {key: contract.ConfigSandboxAPIKey, label: "Sandbox API key"}},
		"e2b": {
			{key: contract.ConfigE2BBaseURL, label: "URL, for an abx serve", flag: "e2b-base-url", optional: true},
			{key: contract.ConfigE2BAPIKey, label: "API key"},
		},
	}
)

// interview collects every answer before one is stored.
type interview struct {
	*app
	command     *cobra.Command
	interactive bool
	// keys are the lines of --key-stdin that have yet to be used.
	keys    []string
	asked   []question
	answers map[string]string
}

func (a *app) configInitCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "init", Short: "Set up a provider, or with --llm a model, by questions or by flags", Args: cobra.NoArgs,
		Example: `  abx config init
  abx config init --llm
  abx config init --llm --llm-base-url https://models.example.com/v1 --llm-model coder --key-stdin <key.txt`,
	}
	flags := command.Flags()
	llm := flags.Bool("llm", false, "set up the model that writes templates")
	build := flags.Bool("build", false, "set up the access key that registers templates with Alibaba Cloud")
	keyStdin := flags.Bool("key-stdin", false, "read the secret from standard input; with --build and --llm, one line for each, in that order")
	flags.String("llm-base-url", "", "with --llm, the model's OpenAI-compatible `URL`")
	flags.String("llm-model", "", "with --llm, the model's `name`")
	flags.String("access-key-id", "", "with --build, the access key's `id`")
	flags.StringP("region", "r", "", "the Alibaba Cloud region")
	flags.String("e2b-base-url", "", "with --provider e2b, the `URL` of an abx serve")
	command.RunE = func(command *cobra.Command, _ []string) error {
		given := slices.DeleteFunc([]string{"llm-base-url", "llm-model", "access-key-id", "region", "e2b-base-url", "provider"},
			func(name string) bool { return !flags.Changed(name) })
		_, onTerminal := terminalOf(a.stdin)
		i := &interview{app: a, command: command, answers: map[string]string{}, interactive: onTerminal && !a.ci && !*keyStdin}
		if *keyStdin {
			input, err := io.ReadAll(io.LimitReader(a.stdin, maxValueBytes))
			if i.keys = strings.Fields(strings.TrimPrefix(string(input), "\ufeff")); err != nil || len(i.keys) == 0 {
				return usageError(command, cmp.Or(err, errors.New("--key-stdin got no key")))
			}
		}
		if err := i.conduct(command.Context(), *build, *llm); err != nil {
			return err
		}
		for _, name := range given {
			if !slices.ContainsFunc(i.asked, func(q question) bool { return q.flag == name }) {
				return usageError(command, fmt.Errorf("--%s is not part of what is being set up", name))
			}
		}
		if len(i.keys) > 0 {
			return usageError(command, errors.New("--key-stdin got more keys than are needed"))
		} else if len(i.answers) == 0 && !i.interactive {
			return usageError(command, errors.New("there is no terminal on which to ask, and no flag gives an answer"))
		}
		return i.save()
	}
	return command
}

func (i *interview) conduct(ctx context.Context, build, llm bool) error {
	var questions []question
	if !build && !llm || i.command.Flags().Changed("provider") {
		label := "Provider (" + strings.Join(provider.Names(), ", ") + ")"
		if err := i.put(ctx, question{key: contract.ConfigProvider, label: label, flag: "provider"}); err != nil {
			return err
		}
	}
	if !build && !llm {
		questions = providerQuestions[cmp.Or(i.answers[contract.ConfigProvider], i.config.Get(contract.ConfigProvider))]
	}
	if build {
		questions = buildQuestions
	}
	if llm {
		questions = slices.Concat(questions, modelQuestions)
	}
	for _, q := range questions {
		if err := i.put(ctx, q); err != nil {
			return err
		}
	}
	return nil
}

// put gets one answer. An empty one keeps the setting as it is.
func (i *interview) put(ctx context.Context, q question) (err error) {
	i.asked = append(i.asked, q)
	current := i.config.Value(q.key)
	answer, _ := i.command.Flags().GetString(q.flag) // not every question has a flag
	if q.flag == "" && len(i.keys) > 0 {
		answer, i.keys = i.keys[0], i.keys[1:]
	}
	for asks := answer == "" && i.interactive; ; {
		if asks {
			prompt := q.label
			if shown := settingOf(current).Value; shown != "" {
				prompt += " [" + shown + "]"
			}
			if answer, err = i.ask(ctx, prompt+": ", current.Key.Secret); err != nil {
				return err
			}
		}
		answer, err = config.Normalize(config.Value{Key: current.Key, Text: strings.TrimSpace(answer), Layer: config.Override})
		if err == nil && answer == "" && current.Text == "" && !q.optional {
			err = contract.ErrInvalidArgument.Errorf("%s is needed", q.key).Suggest("Give it with --" + cmp.Or(q.flag, "key-stdin") + ", or run this on a terminal.")
		}
		if err == nil && q.key == contract.ConfigProvider {
			err = i.checkProvider(answer)
		}
		if err == nil && answer != "" {
			i.answers[q.key] = answer
		}
		if err == nil || !asks {
			return err
		}
		fmt.Fprintln(i.stderr, printable(contract.AsError(err).Message))
	}
}

func (i *interview) save() error {
	stored := []map[string]string{}
	var rows [][]string
	// Secrets come last in the interview, and are the answers that can still be refused.
	for _, q := range slices.Backward(i.asked) {
		if answer, ok := i.answers[q.key]; ok {
			file, err := i.write(q.key, answer)
			if err != nil {
				return err
			}
			stored, rows = append(stored, map[string]string{"key": q.key, "file": file}), append(rows, row(q.key, file))
		}
	}
	url, before := i.answers[contract.ConfigLLMBaseURL], i.config.Get(contract.ConfigLLMBaseURL)
	if url != "" && before != "" && url != before && i.answers[contract.ConfigLLMAPIKey] == "" && i.config.Get(contract.ConfigLLMAPIKey) != "" {
		i.note("warning: the key that was set for %s will be sent to %s; `abx config delete llm_api_key` removes it", before, url)
	}
	slices.Reverse(stored)
	slices.Reverse(rows)
	return i.show(stored, rows...)
}
