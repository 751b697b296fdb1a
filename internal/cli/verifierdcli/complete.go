package verifierdcli

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/textfile"
)

// completionTimeout keeps an unresponsive server from freezing the shell.
const completionTimeout = 3 * time.Second

var (
	completeKeyIDs = completeFrom(
		func(c *client.Client, ctx context.Context) iter.Seq2[api.Key, error] { return c.Keys(ctx, "") },
		func(key api.Key) (string, string) {
			return key.KeyID.String(), key.Deployer + ", " + string(key.Status)
		})
	completeDeployers = completeFrom((*client.Client).Deployers,
		func(deployer api.Deployer) (string, string) { return deployer.Name, "" })
	completePolicies = completeFrom((*client.Client).Policies,
		func(policy api.Policy) (string, string) { return policy.Name, string(policy.Mode) })
	completeTokenIDs = completeFrom((*client.Client).Tokens,
		func(token api.Token) (string, string) {
			return token.ID.String(), token.Name + ", " + string(token.Role)
		})
)

// completeFrom returns a completion function that offers the items of a list from the
// service. It offers nothing if the service cannot be reached.
func completeFrom[T any](list func(*client.Client, context.Context) iter.Seq2[T, error], describe func(T) (word, about string)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (words []cobra.Completion, _ cobra.ShellCompDirective) {
		c, err := connect(cmd, client.WithAttempts(1))
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		items, _ := client.Collect(list(c, ctx))
		for _, item := range items {
			if word, about := describe(item); strings.HasPrefix(word, typed) && word == textfile.Safe(word) {
				words = append(words, cobra.CompletionWithDesc(word, textfile.Safe(about)))
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeArguments uses one completion function for each positional argument. A nil
// function completes file names.
func completeArguments(each ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		switch {
		case len(args) >= len(each):
			return nil, cobra.ShellCompDirectiveNoFileComp
		case each[len(args)] == nil:
			return nil, cobra.ShellCompDirectiveDefault
		}
		return each[len(args)](cmd, args, typed)
	}
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete))
}
