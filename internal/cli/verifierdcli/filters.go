package verifierdcli

import (
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/digest"
	"github.com/verifierd/verifierd/internal/investigate/filters"
)

// addFilterFlags adds a flag for each filter, and returns the query that parsing the flags
// will fill in.
func addFilterFlags(cmd *cobra.Command, offered []filters.Filter) url.Values {
	query := url.Values{}
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, filter := range offered {
		set := func(typed string) error { return filter.Set(query, typed, time.Now()) }
		if filter.Name == filters.Accepted {
			flags.BoolFunc(filters.Accepted, "only accepts; --accepted=false gives only rejections", set)
			continue
		}
		name := strings.ReplaceAll(filter.Name, "_", "-")
		if filter.Name == filters.Text {
			name = "search"
			addFileFilterFlag(cmd, query)
		}
		flags.Func(name, filter.About, set)
		completeFlag(cmd, name, filterCompletion(filter.Name))
	}
	return query
}

// addFileFilterFlag adds --file, which searches for a file's digest.
func addFileFilterFlag(cmd *cobra.Command, query url.Values) {
	var path *string
	fileFlag(cmd, &path, "file", "with the bytes of this `FILE` as an output or a reference; it is hashed, and not sent")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if path == nil {
			return nil
		}
		name := filters.Text
		if query.Has(filters.OutputSalt) {
			name = filters.OutputHash
		}
		if query.Has(name) {
			return errors.New("--file takes the place of --search, or with --output-salt of --output-hash")
		}
		sum, err := digest.File(*path)
		query.Set(name, sum.String())
		return err
	}
}

func filterCompletion(name string) cobra.CompletionFunc {
	switch name {
	case "deployer", filters.FailedDeployer:
		return completeDeployers
	case "key_id":
		return completeKeyIDs
	case "failed_policy":
		return completePolicies
	case "reason":
		var words []string
		for _, reason := range api.Reasons() {
			words = append(words, string(reason))
		}
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	return cobra.NoFileCompletions
}

func addLimitFlag(cmd *cobra.Command) *int {
	limit := new(api.DefaultPageSize)
	cmd.Flags().Func("limit", fmt.Sprintf("show at most this `NUMBER` (default %d)", *limit), func(text string) (err error) {
		*limit, err = strconv.Atoi(text)
		if err != nil || *limit < 1 {
			return errors.New("must be a whole number, 1 or more")
		}
		return nil
	})
	return limit
}

// showFirst prints the first limit items of a list, with a note on standard error if there
// are more.
func showFirst[T any](cmd *cobra.Command, list iter.Seq2[T, error], limit int, header []string, row func(T) []string) error {
	items, more, err := client.Take(list, limit)
	if err != nil {
		return err
	}
	if err := showList(newPrinter(cmd), items, header, row); err != nil {
		return err
	}
	if more {
		cmd.PrintErrf("These are only the newest %d: raise --limit for more.\n", limit)
	}
	return nil
}
