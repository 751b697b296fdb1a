package attestcli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/connection"
	"github.com/verifierd/verifierd/receipt"
)

var errInvalidParent = errors.New("the parent's history is not valid")

// connect returns a client of the service that the VERIFIERD_ variables name.
func connect(cmd *cobra.Command) (*client.Client, error) {
	token, err := connection.Token()
	if err != nil {
		return nil, err
	}
	url, err := connection.URL(cmd)
	if err != nil {
		return nil, err
	}
	if url == "" || token.IsZero() {
		return nil, errors.New("set VERIFIERD_URL and VERIFIERD_TOKEN to the service and a consumer's token")
	}
	return connection.Open(cmd, url, token)
}

// fetchParent returns the chain that ends at a stored receipt, with the branches that it
// depends on. It returns errInvalidParent if that history is incomplete or fails a check.
func fetchParent(ctx context.Context, service *client.Client, id receipt.Hash) (*attest.Chain, error) {
	history, err := service.History(ctx, id, api.MaxHistoryDepth)
	if err != nil {
		return nil, fmt.Errorf("fetch the parent: %w", err)
	}
	if history.Valid {
		return attest.Resume(history.Bundle())
	}
	for _, item := range history.Items {
		if item.Reason != "" {
			return nil, fmt.Errorf("%w: %s: %s", errInvalidParent, item.Reason, item.Detail)
		}
	}
	return nil, fmt.Errorf("%w: it does not reach its root, so deposit the missing ancestors", errInvalidParent)
}

func deposit(ctx context.Context, service *client.Client, request api.Request) error {
	if _, err := service.Deposit(ctx, request); err != nil {
		return fmt.Errorf("deposit the receipt: %w", err)
	}
	return nil
}
