package verifierdcli

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/textfile"
)

// healthTimeout is shorter than the container image's health check timeout, so that a
// failed check has time to print its cause.
const healthTimeout = 4 * time.Second

func newHealth() *cobra.Command {
	var where storage
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Check that the local server is ready",
		Long: `Ask the server that runs on the data directory for /readyz, and exit with 0 if it is ready
and 1 if not. It needs no token, and is the container image's health check.`,
		Args: setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			answer, err := askReady(where)
			if err != nil {
				cmd.PrintErrln("not ready:", textfile.Safe(err.Error()))
				return errNo // Docker reserves status 2
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), textfile.Safe(answer))
			return err
		},
	}
	cmd.Flags().StringVar(&where.dataDir, "data-dir", "", "the server's data directory")
	setting.Verifierd.BindAll(cmd)
	return cmd
}

func askReady(where storage) (string, error) {
	dir, err := where.dir()
	if err != nil {
		return "", err
	}
	url, err := dir.Announced()
	if err != nil {
		return "", fmt.Errorf("no server is running on %s: %w", dir, err)
	}
	transport := new(http.Transport)
	if strings.HasPrefix(url, "https:") {
		transport.TLSClientConfig, err = trustLocalServer(dir)
		if err != nil {
			return "", err
		}
	}
	probe := http.Client{Timeout: healthTimeout, Transport: transport}
	response, err := probe.Get(url + "/readyz")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	answer := strings.TrimSpace(string(body))
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", response.Status, answer)
	}
	return answer, err
}
