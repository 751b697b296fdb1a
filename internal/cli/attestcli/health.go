package attestcli

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
)

// healthTimeout is shorter than the container image's health check timeout, so that a
// failed check has time to print its cause.
const healthTimeout = 4 * time.Second

var errUnhealthy = errors.New("the sidecar is not healthy")

func newHealth() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Check that the local sidecar answers",
		Long: `Ask the sidecar for /healthz, and exit with 0 if it answers and 1 if not.
It needs no token, and is the container image's health check.`,
		Args: setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			address, err := sidecar.Loopback(listen)
			if err != nil {
				return fmt.Errorf("--listen: %w", err)
			}
			response, err := (&http.Client{Timeout: healthTimeout}).Get("http://" + address + "/healthz")
			if err != nil {
				return fmt.Errorf("%w: %w", errUnhealthy, err)
			}
			defer response.Body.Close()
			if response.StatusCode != http.StatusOK {
				return fmt.Errorf("%w: it answered %s", errUnhealthy, response.Status)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "ok")
			return err
		},
	}
	cmd.Flags().StringVar(&listen, "listen", defaultListen, "loopback `ADDRESS` that your sidecar listens on")
	setting.Attest.Bind(cmd, "listen")
	return cmd
}
